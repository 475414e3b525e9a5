// Sphinx's usual weights, with the field guide first whenever it matches.
var Scorer = {
  score: ([page, , , , score]) => score + (page === "field-guide" ? 100 : 0),
  objNameMatch: 11, objPartialMatch: 6, objPrio: {}, objPrioDefault: 0,
  title: 15, partialTitle: 7, term: 5, partialTerm: 2,
};
