package trial

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/cpuid/v2"

	"github.com/missive/missive/bench/internal/report"
)

// A Suite is what one command measures.
type Suite struct {
	Works      []Work
	Targets    []report.Target
	References []string // the peers that tables give ratios to, by preference
}

// Options say what to run and where the results go.
type Options struct {
	Works, Peers regexp.Regexp
	Runs         int
	Time         time.Duration
	List         bool
	Keep, SVG    string
	CPUProfile   string
	MemProfile   string
}

// Flags defines the options on fs, with a suite's default runs and time.
func Flags(fs *flag.FlagSet, runs int, each time.Duration) *Options {
	o := new(Options)
	fs.TextVar(&o.Works, "works", regexp.MustCompile(""), "run only the works that match this `regexp`")
	fs.TextVar(&o.Peers, "peers", regexp.MustCompile(""), "run only the peers that match this `regexp`")
	fs.IntVar(&o.Runs, "runs", runs, "rounds of interleaved runs; 0 only reports on -keep")
	fs.DurationVar(&o.Time, "time", each, "how long one run measures for")
	fs.BoolVar(&o.List, "list", false, "list the chosen works and their peers, and run nothing")
	fs.StringVar(&o.Keep, "keep", "", "merge the samples into this JSON `file`, and report on all that it holds")
	fs.StringVar(&o.SVG, "svg", "", "draw a chart in this `file`")
	fs.StringVar(&o.CPUProfile, "cpuprofile", "", "write a CPU profile, tagged with work and peer, to this `file`")
	fs.StringVar(&o.MemProfile, "memprofile", "", "write an allocation profile to this `file`")
	return o
}

// Run measures what o chooses and writes the report to out. A missed target is
// a result; a peer that fails to run is an error, after the others are reported.
func (s Suite) Run(ctx context.Context, o *Options, out, progress io.Writer) error {
	works := s.choose(o)
	switch {
	case len(works) == 0:
		return fmt.Errorf("no work matches %q with a peer that matches %q; -list shows them", &o.Works, &o.Peers)
	case o.Time <= 0:
		return errors.New("-time must be positive")
	case o.Runs < 0, o.Runs == 0 && o.Keep == "":
		return errors.New("-runs must be positive, or 0 with -keep")
	case o.List:
		for _, w := range works {
			fmt.Fprintf(out, "%-12s %s\n", w.Name, strings.Join(w.Peers, " "))
		}
		return nil
	}
	var kept report.Results
	if o.Keep != "" {
		var err error
		kept, err = report.Load(o.Keep)
		if err != nil {
			return err
		}
	}
	results, err := o.measure(ctx, available(ctx, works, out), progress)
	return errors.Join(err, s.report(kept.Merge(results), o, out))
}

// Check reports each target that no work would measure.
func (s Suite) Check() error {
	var all report.Results
	for _, w := range s.Works {
		all = append(all, w.tables([]float64{1})...)
	}
	var errs []error
	for _, t := range s.Targets {
		if _, verdict := all.Judge(t); verdict == report.NotMeasured {
			errs = append(errs, fmt.Errorf("no work measures the target %+v", t))
		}
	}
	return errors.Join(errs...)
}

func (s Suite) choose(o *Options) []Work {
	var works []Work
	for _, w := range s.Works {
		w.Peers = slices.DeleteFunc(slices.Clone(w.Peers), func(p string) bool { return !o.Peers.MatchString(p) })
		if o.Works.MatchString(w.Name) && len(w.Peers) > 0 {
			works = append(works, w)
		}
	}
	return works
}

// available leaves out the works that this machine cannot do, and says why.
func available(ctx context.Context, works []Work, out io.Writer) []Work {
	var rest []Work
	for _, w := range works {
		if w.Unavailable != nil {
			if err := w.Unavailable(ctx); err != nil {
				fmt.Fprintf(out, "The work %s is left out: %v.\n\n", w.Name, err)
				continue
			}
		}
		rest = append(rest, w)
	}
	return rest
}

func (o *Options) measure(ctx context.Context, works []Work, progress io.Writer) (all report.Results, err error) {
	if o.Runs == 0 {
		return nil, nil
	}
	run := func() error {
		var failures []error
		for _, w := range works {
			results, err := w.measure(ctx, o.Runs, o.Time, progress)
			all, failures = append(all, results...), append(failures, err)
		}
		return errors.Join(failures...)
	}
	if o.CPUProfile == "" {
		err = run()
	} else {
		err = writeFile(o.CPUProfile, func(w io.Writer) error {
			if err := pprof.StartCPUProfile(w); err != nil {
				return err
			}
			defer pprof.StopCPUProfile()
			return run()
		})
	}
	if o.MemProfile != "" {
		runtime.GC()
		err = errors.Join(err, writeFile(o.MemProfile, func(w io.Writer) error {
			return pprof.Lookup("allocs").WriteTo(w, 0)
		}))
	}
	return all, err
}

func (s Suite) report(results report.Results, o *Options, out io.Writer) error {
	_, err := fmt.Fprintf(out, "%s, %d cores, %s/%s, %s.\n\n%s",
		cpuid.CPU.BrandName, runtime.GOMAXPROCS(0), runtime.GOOS, runtime.GOARCH, runtime.Version(),
		results.Markdown(s.Targets, s.References...))
	if o.Keep != "" {
		err = errors.Join(err, results.Save(o.Keep))
	}
	if o.SVG != "" {
		err = errors.Join(err, os.WriteFile(o.SVG, []byte(results.SVG()), 0o644))
	}
	return err
}

func writeFile(path string, write func(io.Writer) error) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(write(f), f.Close())
}
