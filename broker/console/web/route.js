// What the page shows is in its address, as `#page?name=value`, so that it can be linked to and Back works.

/** @typedef {Record<string, string | number | null | undefined>} Parameters */

export function current() {
  const [page, ...query] = location.hash.slice(1).split("?");
  return { page: page || "overview", parameters: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

/** @param {Parameters} parameters */
export function query(parameters) {
  const given = Object.entries(parameters).filter(
    ([, value]) => value !== null && value !== undefined && value !== "",
  );
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/** @param {string} page @param {Parameters} parameters */
export const link = (page, parameters = {}) => `#${page}${query(parameters)}`;

/** The present address, with some parameters changed. @param {Parameters} changes */
export function changed(changes) {
  const { page, parameters } = current();
  return link(page, { ...parameters, ...changes });
}

/** Changes some parameters without adding a step for Back, as typing in a filter does. @param {Parameters} changes */
export const amend = (changes) => location.replace(changed(changes));
