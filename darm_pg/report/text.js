// Numbers, times and elements. Users' text enters the page only as text nodes.

const byId = id => document.getElementById(id);

function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made[name] = value;
    else if (value) made.setAttribute(name, value);
  }
  made.append(...children.flat(Infinity).filter(Boolean));
  return made;
}

// Fills an element with sentences, and hides it if there are none.
function say(id, ...sentences) {
  byId(id).textContent = sentences.filter(Boolean).join(" ");
  byId(id).hidden = !byId(id).textContent;
}

const numbers = options => new Intl.NumberFormat("en", options).format;
const rounded = numbers({ maximumFractionDigits: 0 });
const tenths = numbers({ minimumFractionDigits: 1, maximumFractionDigits: 1 });
const twoDigits = numbers({ maximumSignificantDigits: 2 });

const whole = number => (number === null ? "" : rounded(Math.round(number) + 0));
const amount = number => (Math.abs(number) < 10 ? twoDigits(number) : whole(number));
const times = lift => `${lift < 10 ? tenths(lift) : whole(lift)}×`;
const counted = (number, noun) => `${whole(number)} ${noun}${Math.round(number) === 1 ? "" : "s"}`;

// A share is never rounded to none or all unless it is.
function percent(share) {
  if (share > 0.995 && share < 1) return `${tenths(Math.min(100 * share, 99.9))}%`;
  return `${amount(100 * share)}%`;
}

const moments = options => text => new Date(text).toLocaleString("en-GB", options);
const day = moments({ dateStyle: "medium" });
const moment = moments({ dateStyle: "medium", timeStyle: "short" });

// The apostrophe keeps a spreadsheet from running the text as a formula.
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${value.replace(/^\s*[=+\-@]|^[\t\r]/, "'$&").replaceAll('"', '""')}"`;
}

function downloadCsv(name, rows) {
  const text = rows.map(row => `${row.map(csvCell).join(",")}\r\n`).join("");
  const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
