package graph

import (
	"errors"
	"testing"
	"time"
)

func TestFullTableForgetsTheLongestAbsent(t *testing.T) {
	table, now := New(1), time.Now()
	for tag := Tag(1); tag <= MaxRecords; tag++ {
		table.Put(&Record{Tag: tag, Version: 1}, nil)
		if tag == 11 {
			table.Survey(now, nil)
		}
	}
	for tag := Tag(2); tag <= 11; tag++ {
		if err := table.Put(&Record{Tag: MaxRecords + tag, Version: 1}, nil); err != nil {
			t.Fatal(err)
		}
	}
	// The rest have just come, and the next survey may find them to be members.
	if err := table.Put(&Record{Tag: 2 * MaxRecords, Version: 1}, nil); !errors.Is(err, ErrFull) {
		t.Fatal(err)
	}
	for tag := Tag(2); tag <= MaxRecords; tag++ {
		if kept := table.Get(tag) != nil; kept != (tag > 11) {
			t.Fatalf("record %d: kept is %v", tag, kept)
		}
	}
}
