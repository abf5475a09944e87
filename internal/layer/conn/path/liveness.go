package path

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/missive/missive/internal/base/wait"
	"github.com/missive/missive/internal/wire/pb"
)

// maxHeartbeatGap is the longest between heartbeats while the PTO backs off, so that a long
// idle timeout does not make recovery slow. RFC 8085, 3.5, allows keep-alives this often.
const maxHeartbeatGap = 15 * time.Second

// bulkRun is how many full packets in a row show that the peer has more to send.
const bulkRun = 8

var heartbeat, _ = proto.Marshal(&pb.PathControl{Kind: &pb.PathControl_Heartbeat{Heartbeat: &pb.Heartbeat{}}})

// liveness is what decides when a silent peer gets a heartbeat, and when it is given up.
type liveness struct {
	lastReceived  time.Time
	lastHeartbeat time.Time
	probeDeadline time.Time // by when the peer must answer Probe; zero if it need not
	fullPackets   int       // how many of the latest packets with data were full, up to bulkRun
}

// onDataPacket is called with the size of each packet that brings data.
func (s *stage) onDataPacket(size int) {
	if s.mtu.overhead+size < baseMTU-padWithin {
		s.fullPackets = 0
	} else {
		s.fullPackets = min(s.fullPackets+1, bulkRun)
	}
}

// stalledAt returns when to ping a peer that has gone silent in the midst of a transfer, or zero.
// If our address has changed, the peer can learn it only from a packet of ours, and an end that
// only receives would send none until its next heartbeat.
func (s *stage) stalledAt() time.Time {
	if s.fullPackets < bulkRun || !s.canMigrate {
		return time.Time{}
	}
	return s.lastReceived.Add(2 * s.recovery.rtt.pto())
}

// onPeerActive is called for each packet from the peer.
func (s *stage) onPeerActive() {
	if s.recovery.ptoCount > 1 && s.hop.Now().Sub(s.lastReceived) > s.recovery.rtt.pto() {
		s.Probe(0) // the path is back, and the next PTO may be long in coming
	}
	s.lastReceived = s.hop.Now()
	s.probeDeadline = time.Time{}
}

// heartbeatAt returns when the next heartbeat is due. The last ones come closer together, so
// that an outage which ends shortly before the idle timeout is survived however far the PTO
// has backed off.
func (s *stage) heartbeatAt() time.Time {
	timeout := s.layer.Timeout
	every := timeout / 4
	if s.recovery.ptoCount > 0 {
		every = min(every, maxHeartbeatGap)
	}
	if !s.lastHeartbeat.After(s.lastReceived) {
		return s.lastReceived.Add(every)
	}
	left := timeout - s.lastHeartbeat.Sub(s.lastReceived)
	return s.lastHeartbeat.Add(min(max(left/2, timeout/32), every))
}

func (s *stage) addHeartbeat(now time.Time) {
	s.lastHeartbeat = now
	s.recovery.shrink()
	s.giveUpRuns()
	if s.runs != nil {
		s.runs.unsettled.Shrink()
	}
	s.addFrame(controlFrame, heartbeat)
}

// idleDeadline returns when the connection fails unless a packet arrives.
func (s *stage) idleDeadline() time.Time {
	return wait.Earliest(s.lastReceived.Add(s.layer.Timeout), s.probeDeadline)
}

// Probe implements route.Path.
func (s *stage) Probe(timeout time.Duration) {
	s.pingDue = true
	s.hop.Wake()
	if timeout > 0 && s.probeDeadline.IsZero() {
		s.probeDeadline = s.hop.Now().Add(max(timeout, 3*s.recovery.rtt.pto()))
	}
}
