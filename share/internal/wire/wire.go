// Package wire is the schema of a share's messages.
package wire

//go:generate go run github.com/missive/missive/internal/tools/protogen share.proto
