package zmtp

// SocketType is the kind of ZeroMQ socket that one end of a connection claims to be.
type SocketType string

// The socket types that RoQ deals with.
const (
	Req    SocketType = "REQ"
	Rep    SocketType = "REP"
	Dealer SocketType = "DEALER"
	Router SocketType = "ROUTER"
	Pub    SocketType = "PUB"
	XPub   SocketType = "XPUB"
	Sub    SocketType = "SUB"
	XSub   SocketType = "XSUB"
	Push   SocketType = "PUSH"
	Pull   SocketType = "PULL"
)

// Groups of peers that a port serves alike.
var (
	Requesters  = []SocketType{Req, Dealer}
	Publishers  = []SocketType{Pub, XPub, Push}
	Subscribers = []SocketType{Sub, XSub}
)

// version2Types lists the types by their number in a ZMTP 2.0 greeting.
var version2Types = []SocketType{"PAIR", Pub, Sub, Req, Rep, Dealer, Router, Pull, Push, XPub, XSub}

// counterpart returns the type that we claim toward a peer of type t.
func (t SocketType) counterpart() SocketType {
	switch t {
	case Req:
		return Rep
	case Dealer:
		return Router
	case Pub, XPub:
		return Sub
	case Sub, XSub:
		return Pub
	case Push:
		return Pull
	default:
		return ""
	}
}
