package missive_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/missive/missive"
)

type qlogEvent struct {
	Name string
	Data struct {
		Window int     `json:"congestion_window"`
		RTT    float64 `json:"smoothed_rtt"`
	}
}

// readQlog reads a sequence of JSON texts (RFC 7464), and returns its events by name.
func readQlog(t *testing.T, file string) map[string][]qlogEvent {
	t.Helper()
	content, err := os.ReadFile(file)
	must(t, err)
	events := map[string][]qlogEvent{}
	for _, record := range bytes.Split(content, []byte{0x1e})[1:] {
		var event qlogEvent
		must(t, json.Unmarshal(record, &event))
		events[event.Name] = append(events[event.Name], event)
	}
	return events
}

func TestQlog(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "not yet made")
	t.Setenv("QLOGDIR", dir)
	link := broadband
	link.Loss = 0.02
	var stats missive.ConnStats
	simulate(t, "udp", link, func(p *pair) {
		p.transfer(30)
		stats = p.conn()
	})
	files, err := filepath.Glob(filepath.Join(dir, "*"))
	must(t, err)
	if len(files) != 2 || strings.Replace(files[0], "_client.sqlog", "_server.sqlog", 1) != files[1] {
		t.Fatalf("want a file for each end, got %q", files)
	}
	client, server := readQlog(t, files[0]), readQlog(t, files[1])
	sent, received := len(client["transport:packet_sent"]), len(server["transport:packet_received"])
	if lost := len(client["recovery:packet_lost"]); lost == 0 || uint64(lost) < stats.Lost || uint64(sent) < stats.Sent {
		t.Errorf("%d sent and %d lost in the trace of %+v", sent, lost, stats)
	}
	if received >= sent || received < sent*9/10 {
		t.Errorf("%d received of %d", received, sent)
	}
	metrics := client["recovery:metrics_updated"]
	if len(metrics) == 0 {
		t.Fatal("no metrics")
	}
	if last := metrics[len(metrics)-1].Data; last.Window < 2800 || last.RTT < 40 || last.RTT > 80 {
		t.Errorf("the last metrics are %+v", last)
	}
}

func TestAQlogDirectoryThatCannotBeMadeIsAnError(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, nil, 0o600))
	t.Setenv("QLOGDIR", file)
	_, err := missive.New(missive.Config{})
	wantText(t, err, "QLOGDIR")
}
