package congestion_test

import (
	"fmt"
	"time"

	"github.com/missive/missive/congestion"
)

// A loss shrinks the window only when delay shows that a queue has formed.
func ExampleNew() {
	for _, rtt := range []time.Duration{40 * time.Millisecond, 80 * time.Millisecond} {
		c, now := congestion.New(), time.Now()
		c.Update(congestion.Feedback{Now: now, RTT: 40 * time.Millisecond})
		for range 10 {
			c.Update(congestion.Feedback{Now: now, RTT: rtt})
		}
		before := c.Window()
		c.Update(congestion.Feedback{Now: now, Lost: 1400, LostSent: now})
		fmt.Println(rtt, "shrank:", c.Window() < before)
	}
	// Output:
	// 40ms shrank: false
	// 80ms shrank: true
}
