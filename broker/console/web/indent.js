// Indents JSON by changing only the white space between its tokens. Parsing and printing it again would round
// large numbers, drop repeated keys and rewrite escapes.

/** Beyond these, the indentation would be more than a page can hold. */
const MAX_DEPTH = 64;
const MAX_LINES = 500_000;

/** Returns `null` unless `text` is a JSON object or array, within the limits. @param {string} text */
export function indented(text) {
  if (!/^\s*[[{]/.test(text)) return null;
  try {
    JSON.parse(text);
  } catch {
    return null;
  }
  const lines = [];
  let [line, depth, isJustOpen] = ["", 0, false];
  const newLine = () => {
    lines.push(line);
    line = "  ".repeat(depth);
  };
  for (let at = 0; at < text.length; at++) {
    const char = text[at];
    if (" \t\r\n".includes(char)) continue;
    const [opens, closes] = [char === "{" || char === "[", char === "}" || char === "]"];
    if (closes) depth--;
    // An empty object or array stays on its line.
    if (closes !== isJustOpen) newLine();
    isJustOpen = opens;
    if (opens) depth++;
    if (depth > MAX_DEPTH || lines.length > MAX_LINES) return null;
    const first = at;
    if (char === '"') for (at++; text[at] !== '"'; at++) if (text[at] === "\\") at++;
    line += char === ":" ? ": " : text.slice(first, at + 1);
    if (char === ",") newLine();
  }
  lines.push(line);
  return lines.join("\n");
}
