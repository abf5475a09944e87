package path

// A trace uses quic-go's writer and QUIC's names for events, so that the tools which
// read quic-go's traces read these.

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/qlog"
	"github.com/quic-go/quic-go/qlogwriter"
)

// A Tracer writes a qlog for each path.
type Tracer struct {
	dir    string
	logger *slog.Logger
}

// NewTracer makes dir, if need be. The logger is told of traces that cannot be written.
func NewTracer(dir string, logger *slog.Logger) (*Tracer, error) {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, err
	}
	return &Tracer{dir, logger}, nil
}

// open starts a connection's trace, whose name is the same at both ends but for the
// role. It returns nil if there is to be none.
func (t *Tracer) open(binding []byte, dialed bool) *trace {
	if t == nil {
		return nil
	}
	digest := sha256.Sum256(binding)
	id, role := quic.ConnectionIDFromBytes(digest[:8]), "server"
	if dialed {
		role = "client"
	}
	file, err := os.Create(filepath.Join(t.dir, fmt.Sprintf("%s_%s.sqlog", id, role)))
	if err != nil {
		t.logger.Error("cannot start a qlog", "error", err)
		return nil
	}
	events := qlogwriter.NewConnectionFileSeq(traceFile{bufio.NewWriter(file), file, t.logger}, dialed, id, []string{qlog.EventSchema})
	go events.Run() // until the trace is closed
	return &trace{events: events.AddProducer()}
}

type traceFile struct {
	*bufio.Writer
	file   *os.File
	logger *slog.Logger
}

// Close reports an error itself, as its caller ignores it.
func (f traceFile) Close() error {
	err := errors.Join(f.Flush(), f.file.Close())
	if err != nil {
		f.logger.Error("a qlog is incomplete", "error", err)
	}
	return err
}

// A trace records one path's events. Callers check for nil, so that a path without
// one pays for no call.
type trace struct {
	events qlogwriter.Recorder
}

func header(number uint64) qlog.PacketHeader {
	return qlog.PacketHeader{PacketType: qlog.PacketType1RTT, PacketNumber: qlog.PacketNumber(number)}
}

func (t *trace) packetSent(number uint64, size int) {
	t.events.RecordEvent(qlog.PacketSent{Header: header(number), Raw: qlog.RawInfo{Length: size}})
}

func (t *trace) packetReceived(number uint64, size int) {
	t.events.RecordEvent(qlog.PacketReceived{Header: header(number), Raw: qlog.RawInfo{Length: size}})
}

func (t *trace) packetLost(number uint64, byPacketThreshold bool) {
	trigger := qlog.PacketLossTimeThreshold
	if byPacketThreshold {
		trigger = qlog.PacketLossReorderingThreshold
	}
	t.events.RecordEvent(qlog.PacketLost{Header: header(number), Trigger: trigger})
}

func (t *trace) ptoCountUpdated(count int) {
	t.events.RecordEvent(qlog.PTOCountUpdated{PTOCount: uint32(count)})
}

func (t *trace) metricsUpdated(r *recovery) {
	t.events.RecordEvent(qlog.MetricsUpdated{
		MinRTT: r.rtt.min, SmoothedRTT: r.rtt.smoothed, LatestRTT: r.rtt.latest, RTTVariance: r.rtt.variance,
		CongestionWindow: r.controller.Window(), BytesInFlight: r.bytesInFlight,
	})
}

// close waits until the file has been written.
func (t *trace) close() { _ = t.events.Close() } // it never fails
