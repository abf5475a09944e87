// Package browser runs the JavaScript client's browser tests and benchmarks, in network namespaces.
// Start it with .ci/suites/browser.sh.
package browser
