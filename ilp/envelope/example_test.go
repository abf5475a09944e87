package envelope_test

import (
	"encoding/json"
	"fmt"
	"log"

	"github.com/missive/missive/ilp/envelope"
)

func Example() {
	var request envelope.Envelope
	err := json.Unmarshal([]byte(`{"id":"1","to":"example.red.bob","from":"example.red.alice","type":"time_request","data":{}}`), &request)
	if err != nil {
		log.Fatal(err)
	}
	reply := request.Reply(json.RawMessage(`{"hour":12}`))
	text, err := json.Marshal(reply)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(text))
	fmt.Println(reply.Answers(request))
	// Output:
	// {"id":"1","to":"example.red.alice","from":"example.red.bob","type":"time_response","data":{"hour":12}}
	// true
}
