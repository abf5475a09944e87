// Package envelopepb is the schema of the envelope's binary form.
package envelopepb

//go:generate go run github.com/missive/missive/internal/tools/protogen envelope.proto
