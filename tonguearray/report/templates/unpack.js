// Reading the arrays that viewer/packing.py wrote.

const blobScripts = document.querySelectorAll("script.blob"), unpacked = new Map();

// A copy of a description, with each {blob: number} in it replaced by its array.
async function opened(value) {
  if (value === null || typeof value !== "object") return value;
  if (Array.isArray(value)) return value.some((item) => item instanceof Object) ? Promise.all(value.map(opened)) : value;
  if ("blob" in value) {
    if (!unpacked.has(value.blob)) unpacked.set(value.blob, unpack(JSON.parse(blobScripts[value.blob].textContent)));
    return unpacked.get(value.blob);
  }
  const values = await Promise.all(Object.values(value).map(opened));
  return Object.fromEntries(Object.keys(value).map((key, n) => [key, values[n]]));
}

function bytesOf(characters) {
  const bytes = new Uint8Array(characters.length);
  for (let n = 0; n < bytes.length; n++) bytes[n] = characters.charCodeAt(n);
  return bytes;
}

const decoded = (text) => new Blob([bytesOf(atob(text))]);

async function through(blob, stream) {
  return new Uint8Array(await new Response(blob.stream().pipeThrough(stream)).arrayBuffer());
}

async function unpack({ sheets, size, bytes, width, low, step }) {
  if (sheets) return greyLevels(sheets, size);
  const plain = await through(decoded(bytes), new DecompressionStream("deflate"));
  if (!width) return plain;
  const numbers = new (width > 1 ? Float64Array : Float32Array)(plain.length / width);
  for (let n = 0; n < numbers.length; n++) {
    let count = 0;
    for (let byte = width - 1; byte >= 0; byte--) count = 256 * count + plain[byte * numbers.length + n];
    numbers[n] = count ? low + (count - 1) * step : NaN;
  }
  return numbers;
}

async function greyLevels(sheets, size) {
  const greys = new Uint8Array(size);
  let filled = 0;
  for (const sheet of sheets) {
    const picture = await createImageBitmap(decoded(sheet)), { width, height } = picture;
    const pen = element(null, "canvas", { width, height }).getContext("2d", { willReadFrequently: true });
    pen.drawImage(picture, 0, 0);
    const { data } = pen.getImageData(0, 0, width, height);
    for (let n = 0; n < data.length; n += 4) greys[filled++] = data[n];
  }
  return greys;
}
