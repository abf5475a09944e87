// Bench measures Missive beside other networking stacks, mostly on loopback, and
// prints Markdown tables with each target met or missed.
//
// Run it in this directory, while the machine does nothing else:
//
//	go run . -svg chart.svg                      everything, in about eight minutes
//	go run . -list                               the works, and the peers that do each
//	go run . -works 64B -peers 'udp$|tcp-tuned'  one comparison
//	go run . -works bulk -peers missive-udp$ -cpuprofile cpu.pprof
//
// With -keep, several runs of different works add up to one report.
//
// Both ends run in this process and share its cores, except in the works idle, ticks,
// isolation and veth. Each run has fresh endpoints and a warm-up; one-way traffic is
// counted where it arrives. The veth works need Linux, root, iproute2 and util-linux, and
// are left out without them. Package link compares stacks on simulated links.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/missive/missive/bench/internal/trial"
)

func main() {
	if err := run(); err != nil {
		exit(err)
	}
}

func exit(err error) {
	fmt.Fprintln(os.Stderr, "bench:", err)
	os.Exit(1)
}

func run() error {
	if role := os.Getenv(roleVariable); role != "" {
		return playRole(role, os.Args[1:])
	}
	options := trial.Flags(flag.CommandLine, 5, 300*time.Millisecond)
	flag.Parse()
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q: choose with -works and -peers", flag.Arg(0))
	}
	return suite().Run(context.Background(), options, os.Stdout, os.Stderr)
}
