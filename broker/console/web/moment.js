// Points in a log as people write them: an offset, a date and time, or a while ago.

/** @type {Record<string, number>} */
const UNIT_MS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000, w: 604_800_000 };
const TIME = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(Z|[+-]\d\d:\d\d)?)?$/;

/**
 * A time with no zone is local. Throws a `RangeError` that says what is wrong.
 * @param {string} written @returns {{offset?: string, unixMs?: number}}
 */
export function parseMoment(written) {
  const text = written.trim();
  if (/^\d*$/.test(text)) return { offset: text };
  const length = text.replace(/ago$/, "").replaceAll(" ", "");
  if (/^(\d+(ms|[smhdw]))+$/.test(length)) {
    const parts = [...length.matchAll(/(\d+)(\D+)/g)];
    const unixMs =
      Date.now() - parts.reduce((sum, [, amount, unit]) => sum + Number(amount) * UNIT_MS[unit], 0);
    if (unixMs < 0) throw new RangeError(`"${text}" is too long ago`);
    return { unixMs };
  }
  const [, date, clock = "00:00", zone = ""] = TIME.exec(text) ?? [];
  if (!date) {
    const forms = "an offset like 42, a time like 2026-03-01 14:02, or how long ago, like 10m";
    throw new RangeError(`"${text}" is not a moment: write ${forms}`);
  }
  const unixMs = Date.parse(`${date}T${clock}${zone}`);
  // A browser takes 30 February for a day in March.
  if (Number.isNaN(unixMs) || !new Date(date).toISOString().startsWith(date)) {
    throw new RangeError(`there is no such date or time as "${text}"`);
  }
  return { unixMs };
}
