package fivebells_test

import (
	"strings"
	"testing"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/ilptest"
)

func TestListingTransfers(t *testing.T) {
	a := serve(t)
	asPrinted := strings.Replace(transfer, "2999-01-02T03:04:05.678Z", "2999-01-02 04:04:05.678+0100", 1)
	a.contains(a.do("alice", "PUT "+path, asPrinted), "201 ", `"expires_at":"2999-01-02T03:04:05.678Z"`)
	newest, err := a.alice.Prepare(t.Context(), ilp.Transfer{To: a.bob.Address(), Amount: "1"})
	ilptest.Check(t, err)
	const list, none = "GET /accounts/bob/transfers", `200 {"transfers":[]}`
	held := `200 {"transfers":[{"id":"` + a.url + path + `"`
	for _, c := range [][3]string{
		{"bob", "?limit=1", `}],"next":"` + newest.ID + `"}`},
		{"bob", "?after=" + newest.ID, held},
		{"bob", "?after=" + a.url + "/transfers/" + newest.ID, held},
		{"admin", "?state=prepared&direction=incoming&since=2020-01-02T03:04:05+01:00", held},
		{"bob", "?until=2020-01-02T03:04:05Z", none},
		{"bob", "?direction=outgoing", none},
		{"alice", "", "403 "},
		{"", "", "401 "},
		{"bob", "?status=prepared", `400 {"id":"InvalidUriParameterError"`},
		{"bob", "?state=prepared&state=expired", "given twice"},
		{"bob", "?state=%zz", "400 "},
		{"bob", "?limit=ten", "not a whole number"},
		{"bob", "?since=yesterday", "not a time"},
	} {
		a.contains(a.do(c[0], list+c[1], ""), c[2])
	}
}
