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

var heartbeat, _ = proto.Marshal(&pb.PathControl{Kind: &pb.PathControl_Heartbeat{Heartbeat: &pb.Heartbeat{}}})

// liveness is what decides when a silent peer gets a heartbeat, and when it is given up.
type liveness struct {
	lastReceived  time.Time
	lastHeartbeat time.Time
	probeDeadline time.Time // by when the peer must answer Probe; zero if it need not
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
