package multiselect

import (
	"github.com/missive/missive/internal/wire/pb"
	"github.com/missive/missive/message"
)

// A Party is one end of multiselect 2.
type Party interface {
	// Request returns what to open with, or nil if this end responds. If eager,
	// the connection may be used before the response has come.
	Request() (request *pb.ConnectionRequest, eager bool)
	// Contest takes the peer's request when both ends have dialled, and reports
	// whether this end remains the initiator. If not, Respond follows.
	Contest(*pb.ConnectionRequest) bool
	// Respond answers a request, which is nil if it could not be read.
	Respond(request *pb.ConnectionRequest, malformed error) *pb.ConnectionResponse
	// Responded takes the answer to our request.
	Responded(*pb.ConnectionResponse) error
}

// PartyKey holds the Party, in the options of the need that multiselect is planned for.
var PartyKey = message.NewKey[Party]("multiselect party")
