// The few pairs to read first.

const HIGHLIGHTS = 6;
const ENOUGH_CUSTOMERS = 5;

function drawHighlights({ shop, wanted }) {
  const pairs = wanted ? [] : strongestPairs(shop);
  byId("highlights").hidden = !pairs.length;
  say(
    "highlights-about",
    `The pairs with the most ${hasValues ? "value" : "baskets"} beyond chance, with no product twice.`,
    hasCustomers && `Each has at least ${ENOUGH_CUSTOMERS} customers behind it.`,
  );
  byId("cards").replaceChildren(...pairs.map(card));
}

// Without the limit of once for each name, the best-seller would fill every place.
function strongestPairs(shop) {
  const [pairs, seen] = [[], new Set()];
  for (const pair of shop.sorted("pairs", hasValues ? "worth" : "extra")) {
    const titles = [pair.left[0].title, pair.right[0].title];
    const isFresh = titles[0] !== titles[1] && !titles.some(title => seen.has(title));
    if (!isFresh || pair.extra <= 0 || (hasCustomers && pair.customers < ENOUGH_CUSTOMERS)) continue;
    titles.forEach(title => seen.add(title));
    if (pairs.push(pair) === HIGHLIGHTS) break;
  }
  return pairs;
}

function card(pair) {
  const bar = (title, share, kind) => [
    element("span", {}, title),
    element("i", { class: kind, style: `--part: ${100 * share}%` }),
    element("b", {}, percent(share)),
  ];
  return element(
    "li",
    {},
    element(
      "h3",
      {},
      `${percent(pair.share)} of baskets with `,
      productLinks(pair.left),
      " also hold ",
      productLinks(pair.right),
    ),
    element("div", { class: "bars" }, bar("Those baskets", pair.share, "strong"), bar("All baskets", pair.y / pair.n)),
    element(
      "p",
      {},
      `${counted(pair.z, "basket")}${hasCustomers ? ` of ${counted(pair.customers, "customer")}` : ""}, `,
      element("b", {}, `${amount(pair.extra)} more`),
      " than by chance",
      hasValues && [". Those bring ", element("b", {}, amount(pair.worth)), ` in ${facts.value_column}`],
      ".",
    ),
  );
}
