package netconn

import "context"

// A Role is an end's part in a dial that punches a hole. Such a dial leaves from the
// port that the node listens on, so it may merge with the peer's into one connection.
type Role int

// The roles. Zero is a dial that punches nothing.
const (
	// Active begins the handshake, as any dialer does. Two Missive nodes may both.
	Active Role = iota + 1
	// Passive treats the connection as accepted, for a peer that insists on beginning.
	Passive
)

type roleKey struct{}

// Punching marks the dials made with ctx.
func Punching(ctx context.Context, role Role) context.Context {
	return context.WithValue(ctx, roleKey{}, role)
}

// RoleOf returns what Punching has marked ctx with.
func RoleOf(ctx context.Context) Role {
	role, _ := ctx.Value(roleKey{}).(Role)
	return role
}
