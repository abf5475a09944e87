package fivebells

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/jsonx"
)

const (
	rpcVersion   = "2.0"
	pingEvery    = 20 * time.Second
	writeTimeout = 10 * time.Second // a reader that is slower loses its socket
)

// JSON-RPC's error codes, and the API's own.
const (
	rpcNotJSON    = -32700
	rpcMalformed  = -32600
	rpcNoMethod   = -32601
	rpcBadParams  = -32602
	rpcNullID     = 40000
	rpcBadName    = 40001
	rpcBadURL     = 40002
	rpcNotAllowed = 40300
	rpcInternal   = 50000
)

// A frame is a JSON-RPC 2.0 request, response or notification.
type frame struct {
	Version string          `json:"jsonrpc"`
	ID      json.RawMessage `json:"id"`
	Method  string          `json:"method,omitempty"`
	Params  json.RawMessage `json:"params,omitempty"`
	Result  *int            `json:"result,omitempty"`
	Error   *rpcFault       `json:"error,omitempty"`
}

type rpcFault struct {
	Code    int               `json:"code"`
	Message string            `json:"message"`
	Data    map[string]string `json:"data"`
}

func fault(code int, message string) *rpcFault {
	return &rpcFault{code, message, map[string]string{"name": "RpcError", "message": message}}
}

// A socket is one WebSocket. Its reader owns the subscription.
type socket struct {
	*call
	conn         *websocket.Conn
	lifetime     context.Context
	subscription *subscription
}

func (c *call) websocket() error {
	if !strings.EqualFold(c.r.Header.Get("Upgrade"), "websocket") {
		return ilp.ErrInvalidBody.Errorf("this is a WebSocket endpoint")
	}
	// Any origin may use a token, which no browser adds on its own.
	_, _, basic := c.r.BasicAuth()
	conn, err := websocket.Accept(c.w, c.r, &websocket.AcceptOptions{InsecureSkipVerify: !basic})
	if err != nil {
		return nil // Accept has answered
	}
	c.upgraded = true
	conn.SetReadLimit(jsonx.MaxBody)
	lifetime, cancel := context.WithCancel(c.books.Lifetime())
	s := &socket{call: c, conn: conn, lifetime: lifetime}
	defer func() {
		cancel()
		s.subscription.end()
		_ = conn.CloseNow()
	}()
	go s.keepAlive() // until lifetime ends
	s.send(frame{Method: "connect"})
	for {
		_, data, err := conn.Read(lifetime)
		if err != nil {
			return nil // the socket is gone, and nobody is left to tell
		}
		s.send(s.answer(data))
	}
}

func (s *socket) keepAlive() {
	for s.pause(pingEvery) {
		ctx, cancel := context.WithTimeout(s.lifetime, pingEvery)
		if s.conn.Ping(ctx) != nil {
			_ = s.conn.CloseNow()
		}
		cancel()
	}
}

func (s *socket) pause(d time.Duration) (alive bool) {
	select {
	case <-time.After(d):
		return true
	case <-s.lifetime.Done():
		return false
	}
}

func (s *socket) send(f frame) {
	f.Version = rpcVersion
	write(s, f)
}

// write sends one frame, or closes the socket, which its reader then notices.
func write[Frame any](s *socket, f Frame) {
	ctx, cancel := context.WithTimeout(s.lifetime, writeTimeout)
	defer cancel()
	if err := s.books.Recheck(ctx, s.caller); err != nil && !errors.Is(err, ilp.ErrUnavailable) {
		_ = s.conn.Close(websocket.StatusPolicyViolation, "the login has been revoked")
		return
	}
	data, err := jsonx.Marshal(f)
	if err != nil {
		s.books.Log().Error("a WebSocket frame could not be encoded", "error", err)
	}
	if err != nil || s.conn.Write(ctx, websocket.MessageText, data) != nil {
		_ = s.conn.CloseNow()
	}
}

func (s *socket) answer(data []byte) frame {
	var request frame
	switch {
	case !jsonx.Valid(data):
		return frame{Error: fault(rpcNotJSON, "the frame is not JSON")}
	case json.Unmarshal(data, &request) != nil || request.Version != rpcVersion || request.Method == "":
		return frame{ID: request.ID, Error: fault(rpcMalformed, "the frame is not a JSON-RPC 2.0 request")}
	case request.ID == nil || string(request.ID) == "null":
		return frame{Error: fault(rpcNullID, "a request needs an id")}
	case request.Method != "subscribe_account" && request.Method != "subscribe_all_accounts":
		return frame{ID: request.ID, Error: fault(rpcNoMethod, "the methods are subscribe_account and subscribe_all_accounts")}
	}
	count, failure := s.subscribe(request.Params, request.Method == "subscribe_all_accounts")
	if failure != nil {
		return frame{ID: request.ID, Error: failure}
	}
	return frame{ID: request.ID, Result: &count}
}
