package path

import "github.com/missive/missive/message"

// Urgent is asked of the path's Room, and never provided: the message may exceed the congestion
// window a little.
var Urgent = message.NewProperty("urgent")
