// Puts the API's values into words.

export const counted = (count, noun) => `${Number(count).toLocaleString("en")} ${noun}${Number(count) === 1 ? "" : "s"}`;

export const shortName = (id) => id.split(/[/\\]/).findLast(Boolean) ?? id;

export const letter = (place) => (place < 26 ? String.fromCharCode(65 + place) : String(place + 1));

export function fileSize(bytes) {
  return bytes < 1e6 ? `${Math.ceil(Number(bytes) / 1e3)} kB` : `${(Number(bytes) / 1e6).toFixed(1)} MB`;
}

export function pictureFacts({ width, height, format, fileSize: bytes }) {
  return [`${width} × ${height}`, format, Number(bytes) && fileSize(bytes)].filter(Boolean).join(" · ");
}

/** A metadata value as texts: one, or one for each element of a list. */
export const texts = (value) => (value.list ? value.list.values.flatMap(texts) : [String(Object.values(value)[0])]);
