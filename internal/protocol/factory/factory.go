// Package factory declares the text requests of the original Java RoQ's LogicalQFactory, and their replies.
// That class waits for ever for a reply and cannot read BSON, so each request has a failure in a form of its own.
// The package does no I/O.
package factory

import (
	"slices"
	"strconv"
	"strings"

	"github.com/roq-go/roq/bsonproto"
)

// The commands. The lookup port takes the first three, and the host port the last four.
const (
	CmdList           bsonproto.Command = 2
	CmdCreate         bsonproto.Command = 1002
	CmdRemove         bsonproto.Command = 1008
	CmdAddExchange    bsonproto.Command = 1009
	CmdCountExchanges bsonproto.Command = 1011
)

// The first field of a reply.
const (
	OK         = "0"
	Failed     = "1101"
	Created    = "1003"
	NotCreated = "1004"
)

// Port is where a request arrives, which decides its fields and the form of its reply.
type Port int

// The ports.
const (
	LookupPort Port = iota
	HostPort
)

// Request is a command, with what roqd needs of its fields.
type Request struct {
	// Cmd is 0 if the message is none of the class's requests.
	Cmd bsonproto.Command
	// Queue is empty if the command names none.
	Queue string
	// Err says why the request is malformed.
	Err error

	port Port
}

// form describes a request. Fields counts those after the command, of which the first is a queue's name.
type form struct {
	fields int
	text   string
}

var forms = map[Port]map[bsonproto.Command]form{
	LookupPort: {
		CmdList:   {0, "2,CLIENT_ID"},
		CmdCreate: {4, "1002,QUEUE,MONITOR,STAT_IN,HOST"},
		CmdRemove: {1, "1008,QUEUE"},
	},
	HostPort: {
		CmdCreate:         {1, "1002,QUEUE"},
		CmdRemove:         {1, "1008,QUEUE"},
		CmdAddExchange:    {3, "1009,QUEUE,MONITOR,STAT_IN"},
		CmdCountExchanges: {0, "1011"},
	},
}

// Parse reads a message of at least one frame.
func Parse(port Port, frames [][]byte) Request {
	r := Request{port: port}
	if !bsonproto.IsDocument(frames[0]) { // The length at the start of a document may spell a command.
		number, rest, _ := strings.Cut(string(frames[0]), ",")
		cmd, _ := strconv.Atoi(number) // No command has the number that an error leaves.
		if form, known := forms[port][bsonproto.Command(cmd)]; known {
			r.Cmd = bsonproto.Command(cmd)
			r.Queue, r.Err = form.queue(rest, len(frames))
			return r
		}
	}
	r.Err = bsonproto.Failf(bsonproto.ReasonInvalid, "%.40q is not a request of LogicalQFactory to this port", frames[0])
	return r
}

// queue insists on the number of fields, so that a name with a comma is not taken for another queue's.
func (f form) queue(text string, frames int) (string, error) {
	if frames != 1 || f.fields > 0 && strings.Count(text, ",")+1 != f.fields {
		return "", bsonproto.Failf(bsonproto.ReasonInvalid, "want one frame, with the text %s", f.text)
	}
	if f.fields == 0 {
		return "", nil
	}
	name, _, _ := strings.Cut(text, ",")
	return name, bsonproto.CheckQueueName(name)
}

// Failure returns the reply that tells the class that r has failed.
func (r Request) Failure() [][]byte {
	switch {
	case r.Cmd == CmdList:
		return Listing{}.Frames() // Without hosts, the class tries nothing further.
	case r.Cmd == CmdCreate && r.port == HostPort:
		return Text(NotCreated + ", ")
	case r.Cmd == CmdCreate:
		return Text(NotCreated)
	case r.Cmd == CmdRemove && r.port == HostPort:
		return Text(Failed + ", ")
	}
	return Text(Failed)
}

// Text returns a reply with a frame for each text.
func Text(texts ...string) [][]byte {
	frames := make([][]byte, len(texts))
	for i, text := range texts {
		frames[i] = []byte(text)
	}
	return frames
}

// Listing is the reply to [CmdList].
type Listing struct {
	// Hosts are addresses without a port, and may repeat.
	Hosts []string
	// Monitors has the "tcp://ip:port" of each queue's Monitor, and Homes the address of its host, both by queue name.
	Monitors, Homes map[string]string
}

// Frames encodes l. The Monitors come twice, since they also take the subscribers' reports.
func (l Listing) Frames() [][]byte {
	hosts, monitors := slices.Compact(slices.Sorted(slices.Values(l.Hosts))), hashMap(l.Monitors)
	return [][]byte{arrayList(hosts), monitors, hashMap(l.Homes), monitors}
}
