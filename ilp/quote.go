package ilp

// The envelope types of the Interledger quoting protocol, ILQP.
const (
	TypeQuoteRequest  = "quote_request"  // data is a QuoteRequest
	TypeQuoteResponse = "quote_response" // data is a Quote
)

// A QuoteRequest asks a connector what a payment would cost. It gives exactly one
// of the two amounts. Durations are decimal seconds; a missing one is derived from
// the other, and with neither the last transfer stays open for 5.
type QuoteRequest struct {
	ID                        string  `json:"id,omitempty"`
	SourceAmount              Amount  `json:"source_amount,omitempty"`
	DestinationAmount         Amount  `json:"destination_amount,omitempty"`
	SourceAddress             Address `json:"source_address"`
	DestinationAddress        Address `json:"destination_address"`
	SourceExpiryDuration      string  `json:"source_expiry_duration,omitempty"`
	DestinationExpiryDuration string  `json:"destination_expiry_duration,omitempty"`
	// Slippage is the fraction allowed for rates to move before the payment; 0.001 if empty.
	Slippage string `json:"slippage,omitempty"`
}

// A Quote is a connector's answer. It binds nobody.
type Quote struct {
	ID                        string  `json:"id,omitempty"`
	Connector                 Address `json:"source_connector_account"` // whom to pay
	SourceLedger              string  `json:"source_ledger"`
	SourceAmount              Amount  `json:"source_amount"`
	SourceExpiryDuration      string  `json:"source_expiry_duration"`
	DestinationLedger         string  `json:"destination_ledger"`
	DestinationAmount         Amount  `json:"destination_amount"`
	DestinationExpiryDuration string  `json:"destination_expiry_duration"`
}
