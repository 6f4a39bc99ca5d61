// Numbers and times as people read them.

const UNITS_OF_TIME = [
  ["d", 86_400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];
const UNITS_OF_DURATION = { h: 3600e9, m: 60e9, s: 1e9, ms: 1e6, us: 1e3, ns: 1 };
const UNITS_OF_SIZE = ["B", "KiB", "MiB", "GiB", "TiB"];

export const MIB = 2 ** 20;
export const NANOSECONDS = 1e9;

export const short = (id) => id.slice(0, 8);
export const number = (value) => Math.round(value).toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sum = (values) => values.reduce((total, each) => total + each, 0);
export const hostAndPort = (host, port) => `${host.includes(":") ? `[${host}]` : host}:${port}`;
export const megahertz = (value) => `${number(value)} MHz`;

/** Rounded down, so that only what is full shows 100%. */
export function percent(share) {
  return share > 0 && share < 0.01 ? "<1%" : `${Math.floor(100 * share + 1e-9)}%`;
}

/** The API gives a time as nanoseconds or as RFC 3339. */
export function toDate(time) {
  return new Date(typeof time === "number" ? time / 1e6 : time);
}

export function relative(time) {
  const seconds = (Date.now() - toDate(time)) / 1000;
  if (Math.abs(seconds) < 15) return "just now";
  const [unit, size] = UNITS_OF_TIME.find(([, each]) => Math.abs(seconds) >= each);
  const span = `${Math.floor(Math.abs(seconds) / size)}${unit}`;
  return seconds > 0 ? `${span} ago` : `in ${span}`;
}

export function clock(time) {
  return toDate(time).toLocaleTimeString("en-GB");
}

/** In the reader's own time zone, which it names. */
export function dateAndTime(time) {
  const day = toDate(time).toLocaleDateString("en", { month: "short", day: "numeric" });
  return `${day}, ${toDate(time).toLocaleTimeString("en-GB", { timeStyle: "long" })}`;
}

/** A launch is told in the zone of its schedule, as `job explain` tells it. */
export function inZone(time, zone) {
  const timeZone = zone || "UTC";
  try {
    return `${toDate(time).toLocaleString("sv", { timeZone })} ${timeZone}`;
  } catch {
    return inZone(time, "UTC"); // the browser knows fewer zones than the agent may
  }
}

/** Exactly, as a job file has it: "1m30s". */
export function duration(nanoseconds) {
  let rest = BigInt(nanoseconds);
  const parts = Object.entries(UNITS_OF_DURATION).map(([unit, size]) => {
    const count = rest / BigInt(size);
    rest %= BigInt(size);
    return count ? `${count}${unit}` : "";
  });
  return parts.join("") || "0s";
}

export function bytes(value) {
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), UNITS_OF_SIZE.length - 1);
  const scaled = value / 1024 ** power;
  return `${Number(scaled.toFixed(scaled < 100 ? 1 : 0))} ${UNITS_OF_SIZE[power]}`;
}
