package ilp_test

import (
	"fmt"

	"github.com/missive/missive/ilp"
)

func Example() {
	var secret ilp.Fulfillment // a real payee calls NewFulfillment
	fmt.Println(secret.Condition())

	red := ilp.Info{Prefix: "example.red."}
	fmt.Println(red.Account("example.red.bob.invoice-17"))
	fmt.Println(ilp.Amount("10.50").Compare("1.05e1"))
	fmt.Println(ilp.Address("bob@example").Validate())
	// Output:
	// Zmh6rfhivXdsj8GLjp-OIAiXFIVu4jOzkCpZHQ1fKSU
	// example.red.bob true
	// 0 <nil>
	// "bob@example" is not an ILP address such as example.red.alice (InvalidBodyError)
}
