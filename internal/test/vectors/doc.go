// Package vectors holds the product's encoders, decoders and layers to docs/wire-vectors.json.
// It has only tests.
package vectors
