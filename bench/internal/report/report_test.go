package report

import (
	"encoding/xml"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

var results = Results{
	{Measure: Measure{Name: "rate", Title: "Rate <64 B>", Unit: "msg/s"}, Series: []Series{
		{Peer: "missive", Samples: []float64{19, 41, 60}},
		{Peer: "other", Samples: []float64{10, 20, 30}},
		{Peer: "broken", Failure: "no route"},
	}},
	{Measure: Measure{Name: "size", Title: "Size", Unit: "MB"}, Series: []Series{
		{Peer: "missive", Samples: []float64{38}},
	}},
}

func TestJudge(t *testing.T) {
	for _, c := range []struct {
		target Target
		want   Verdict
	}{
		{Target{Measure: "rate", Peer: "missive", Against: "other", AtLeast: 1.5}, Met},
		{Target{Measure: "rate", Peer: "missive", Against: "other", AtLeast: 1.9}, MetInNoise},
		{Target{Measure: "rate", Peer: "missive", Against: "other", AtLeast: 2.1}, MissedInNoise},
		{Target{Measure: "rate", Peer: "missive", Against: "other", AtLeast: 3}, Missed},
		{Target{Measure: "rate", Peer: "missive", Against: "other", AtMost: 3}, Met},
		{Target{Measure: "rate", Peer: "missive", Against: "other", AtMost: 1.5}, Missed},
		{Target{Measure: "rate", Peer: "missive", Against: "broken", AtLeast: 1}, Failed},
		{Target{Measure: "rate", Peer: "missive", Against: "absent", AtLeast: 1}, NotMeasured},
		{Target{Measure: "absent", Peer: "missive", AtLeast: 1}, NotMeasured},
		{Target{Measure: "size", Peer: "missive", AtMost: 38}, Met},
		{Target{Measure: "size", Peer: "missive", AtMost: 37}, Missed},
		{Target{Measure: "size", Peer: "missive", AgainstMeasure: "rate", AtMost: 2.1}, Met},
	} {
		if e, got := results.Judge(c.target); got != c.want {
			t.Errorf("%+v: %s with %+v, want %s", c.target, got, e, c.want)
		}
	}
}

func TestMarkdown(t *testing.T) {
	got := results.Markdown([]Target{
		{Measure: "rate", Peer: "missive", Against: "other", AtLeast: 3},
		{Measure: "size", Peer: "missive", AtMost: 40},
		{Measure: "absent", Peer: "missive", AtMost: 40},
	}, "absent", "broken", "other")
	got = strings.Join(strings.Fields(got), " ")
	for _, want := range []string{
		"Ratio to other (95% interval)",
		"| missive | 41.0 | 19.0 to 60.0 | 1.98 (1.80 to 2.18) |",
		"| broken | **failed to run** |",
		"| rate | missive | ≥ 3 × other | 1.98 (1.80 to 2.18) | **missed** |",
		"| size | missive | ≤ 40 MB | 38.0 | met |",
		"1 met, 1 not met, 1 not measured.",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in %s", want, got)
		}
	}
}

func TestChartIsXMLWithBarsToScale(t *testing.T) {
	var chart struct {
		Panels []struct {
			Bars []struct {
				Width float64 `xml:"width,attr"`
			} `xml:"rect"`
		} `xml:"g"`
	}
	if err := xml.Unmarshal([]byte(results.SVG()), &chart); err != nil {
		t.Fatal(err)
	}
	if len(chart.Panels) != 2 || len(chart.Panels[0].Bars) != 2 {
		t.Fatalf("got %+v", chart)
	}
	if got := chart.Panels[0].Bars[1].Width; got != barsWidth/3 {
		t.Errorf("a median of 20 on a scale of 60 is %v wide", got)
	}
}

func TestPartsAddUp(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results.json")
	stale := Results{{Measure: results[0].Measure, Series: []Series{{Peer: "gone", Samples: []float64{1}}}}}
	for _, part := range []Results{stale, results[1:], results[:1]} {
		kept, err := Load(path)
		if err != nil {
			t.Fatal(err)
		}
		if err := kept.Merge(part).Save(path); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := Load(path); err != nil || !reflect.DeepEqual(got, results) {
		t.Errorf("got %+v, %v", got, err)
	}
}
