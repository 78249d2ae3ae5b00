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

// counterparts has the type that we claim toward each type of peer.
var counterparts = map[SocketType]SocketType{Req: Rep, Dealer: Router, Pub: Sub, XPub: Sub, Sub: Pub, XSub: Pub, Push: Pull}
