// Package pb holds the protobuf messages of the wire format.
package pb

//go:generate go run github.com/missive/missive/internal/tools/protogen multiselect.proto control.proto noise.proto
