"use strict";
const byId = (id) => document.getElementById(id);

// A string among the children becomes a text node, so users' text stays text.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
