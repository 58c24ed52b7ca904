// The table of pairs or larger combinations, with its filters and its CSV.

const KINDS = {
  pairs: { title: "Pairs", noun: "pair" },
  larger: { title: "Larger combinations", noun: "larger combination" },
};

const MEASURES = [
  { key: "z", name: "baskets", title: "Baskets", text: whole },
  hasCustomers && { key: "customers", name: "customers", title: "Customers", text: whole },
  { key: "share", name: "share", title: "Share", text: percent },
  { key: "lift", name: "lift", title: "Lift", text: times },
  { key: "extra", name: "extra", title: "Extra baskets", text: amount },
  hasValues && { key: "worth", name: "value", title: "Extra value", text: amount },
].filter(Boolean);

const ORDERS = [
  ...MEASURES.map(({ name, title }) => [name, title]).reverse(),
  ...MEASURES.map(({ name, title }) => [`-${name}`, `${title}, lowest first`]).reverse(),
];

const FIRST_ROWS = 15;
const ROWS_FOR_EACH = 3;

function drawFindings(view) {
  const { shop, choices, product, wanted } = view;
  byId("findings").hidden = wanted?.size === 0;
  const kind = choices.show === "larger" ? "larger" : "pairs";
  const isReversed = Boolean(choices.sort?.startsWith("-"));
  const measure = MEASURES.find(({ name }) => name === choices.sort?.replace("-", "")) ?? MEASURES.at(-1);
  const least = { baskets: Number(choices.baskets) || 0, customers: (hasCustomers && Number(choices.customers)) || 0 };
  const passes = finding => finding.z >= least.baskets && (finding.customers ?? 0) >= least.customers;

  const found = findingsOf(view, kind, measure);
  const passing = isReversed ? found.filter(passes).reverse() : found.filter(passes);
  const isThinned = !product && choices.repeats !== "all" && passing.length > FIRST_ROWS;
  const rows = isThinned ? withFewRepeats(passing) : passing;

  const countOf = one => whole(one === kind ? passing.length : findingsOf(view, one).filter(passes).length);
  setOptions(
    "show",
    Object.entries(KINDS).map(([one, { title }]) => [one, `${title} (${countOf(one)})`]),
    kind,
  );
  setOptions("sort", ORDERS, `${isReversed ? "-" : ""}${measure.name}`);
  byId("repeats").value = choices.repeats === "all" ? "all" : "few";
  byId("repeats-label").hidden = Boolean(product) || passing.length <= FIRST_ROWS;
  byId("baskets").placeholder = shop.line;
  say("findings-title", product ? "What it sells with" : wanted ? "What they sell with" : "All findings");
  say(
    "findings-about",
    aboutRows({ found, passing, rows }, KINDS[kind].noun, least),
    rows.length > 1 && `Sorted by ${measure.title.toLowerCase()}${isReversed ? ", lowest first" : ""}.`,
    whatIsLeftOut(view, kind) || (!found.length && whyNone(view, kind)),
    kind === "larger" &&
      facts.longest < facts.longest_in_model &&
      `Combinations of over ${facts.longest} products are not on this page.`,
  );
  const columns = findingColumns(rows, measure, isReversed);
  drawTable("findings-table", columns, rows, { first: FIRST_ROWS, rest: "The CSV has them all." });
  byId("download").onclick = () => downloadCsv(`${facts.model}-${kind}.csv`, csvRows(shop, rows));
}

// Otherwise a best-seller such as bananas would be in nearly every row.
function withFewRepeats(findings) {
  const uses = new Uint8Array(products.length);
  const isUsedUp = product => uses[product.number] === ROWS_FOR_EACH;
  return findings.filter(({ left, right }) => {
    if (left.some(isUsedUp) || right.some(isUsedUp)) return false;
    for (const product of [...left, ...right]) uses[product.number]++;
    return true;
  });
}

function aboutRows({ found, passing, rows }, noun, least) {
  const limits = [
    least.baskets && counted(least.baskets, "basket"),
    least.customers && counted(least.customers, "customer"),
  ];
  const filter = limits.some(Boolean) ? ` with at least ${limits.filter(Boolean).join(" and ")}` : "";
  if (!found.length) return "";
  if (!rows.length)
    return `There ${found.length > 1 ? "are" : "is"} ${counted(found.length, noun)}, but none${filter}.`;
  if (rows.length === passing.length) return `${counted(rows.length, noun)}${filter}.`;
  return `${whole(rows.length)} of ${counted(passing.length, noun)}${filter}, at most ${ROWS_FOR_EACH} for each product.`;
}

// A pair is turned so that the product that was looked up comes first.
function findingsOf({ shop, wanted }, kind, measure) {
  if (!wanted) return measure ? shop.sorted(kind, measure.key) : shop[kind];
  const found = shop[kind].filter(finding => holdsAny(finding, wanted));
  if (!measure) return found;
  const turned = kind === "pairs" ? found.map(pair => (wanted.has(pair.left[0]) ? pair : pair.reversed())) : found;
  return sortedBy(turned, measure.key);
}

function whatIsLeftOut({ shop, product, wanted }, kind) {
  const leftOut = shop.leftOut[kind];
  if (product)
    return product.number in leftOut && `This page had no room for ${whole(leftOut[product.number])} weaker ones.`;
  if (wanted) return [...wanted].some(one => one.number in leftOut) && "This page had no room for some weaker ones.";
  return (
    shop[kind].length < shop.totals[kind] &&
    `This page has room for ${whole(shop[kind].length)} of ${whole(shop.totals[kind])}: the strongest, and each product's best.`
  );
}

function whyNone({ shop, product, matches }, kind) {
  const asked = product ? [product] : matches;
  const needed = `A finding needs at least ${counted(shop.line, "basket")}`;
  const most = asked.reduce((count, one) => Math.max(count, shop.count(one)), 0);
  const [subject, object] = asked.length > 1 ? ["the commonest of these", "any of these"] : ["this product", "it"];
  if (!shop.baskets) return "There are no baskets.";
  if (facts.max_length !== null && facts.max_length < (kind === "pairs" ? 2 : 3))
    return "The model does not look for these.";
  if (asked.length && most < shop.line)
    return `${needed}, and ${subject} is in ${most ? `only ${whole(most)}` : "none"}.`;
  if (kind === "larger") return `${needed} and a share of ${facts.min_confidence}, and no larger combination has both.`;
  return asked.length
    ? `${needed}, and no other product is bought with ${object} that often.`
    : `${needed}, and no two products are bought together that often.`;
}

function findingColumns(rows, sorted, isReversed) {
  const highest = rows.at(isReversed ? -1 : 0)?.[sorted.key];
  const measures = MEASURES.map(measure => ({
    title: measure.title,
    kind: "number",
    cell: finding => measure.text(finding[measure.key]),
    part: finding => finding[measure.key] / Math.abs(highest),
    order: measure === sorted && (isReversed ? "ascending" : "descending"),
    onsort: () => choose({ sort: `${measure === sorted && !isReversed ? "-" : ""}${measure.name}` }),
  }));
  return [...SIDE_COLUMNS, ...measures];
}

const SIDE_COLUMNS = [
  { title: "Who buys", cell: row => productLinks(row.left) },
  { title: "Also buys", cell: row => productLinks(row.right) },
];

function csvRows(shop, findings) {
  const sides = field =>
    [
      ["left", "Who buys"],
      ["right", "Also buys"],
    ].map(([side, title]) => [
      field === "item" ? `${title} (code)` : title,
      finding => finding[side].map(product => product[field]).join(" + "),
    ]);
  const columns = [
    ...(shop.name === null ? [] : [["Segment", () => shop.name]]),
    ...sides("name"),
    ...(facts.labels.some(Boolean) ? sides("item") : []),
    ...MEASURES.map(({ title, key }) => [title, finding => finding[key]]),
  ];
  return [columns.map(([title]) => title), ...findings.map(finding => columns.map(([, value]) => value(finding)))];
}
