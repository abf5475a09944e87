package main

import (
	"bufio"
	"context"
	"io"
	"strings"
	"testing"
)

func TestTheCallerIsGreetedByTheSameServerTwice(t *testing.T) {
	t.Chdir(t.TempDir())
	ids := map[string]bool{}
	for range 2 {
		ctx, stop := context.WithCancel(t.Context())
		printed, out := io.Pipe()
		served := make(chan error)
		go func() { served <- serve(ctx, out) }()
		address, _ := bufio.NewReader(printed).ReadString('\n')
		ids[address[strings.LastIndex(address, "/"):]] = true
		var reply strings.Builder
		if err := call(ctx, address, &reply); err != nil || reply.String() != "\"hello, Alice\"\n" {
			t.Errorf("it printed %s (%v)", &reply, err)
		}
		stop()
		if err := <-served; err != nil {
			t.Error(err)
		}
	}
	if len(ids) != 1 {
		t.Errorf("the server had the ids %v", ids)
	}
}
