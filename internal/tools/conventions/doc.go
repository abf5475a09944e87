// Package conventions has the tests that hold the repository's source to its own rules: the
// direction of imports, and plain statements.
package conventions
