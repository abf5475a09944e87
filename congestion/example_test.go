package congestion_test

import (
	"fmt"
	"time"

	"github.com/missive/missive/congestion"
)

// A loss is congestion until there is evidence that it is not, whatever the delay.
func ExampleNew() {
	c, start := congestion.New(), time.Now()
	c.Update(congestion.Feedback{Now: start, RTT: 40 * time.Millisecond})
	before := c.Window()
	c.Update(congestion.Feedback{Now: start.Add(50 * time.Millisecond), Lost: 1400, LostSent: start, LossBursts: 1})
	fmt.Println("shrank:", c.Window() < before)
	// Output: shrank: true
}
