// Package testpb holds versions of one message, for the tests of package typed.
package testpb

//go:generate go run github.com/missive/missive/internal/tools/protogen test.proto
