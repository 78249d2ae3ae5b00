package gcm

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/security/auth"
)

// javaStream starts whatever Java's object serialisation writes.
const javaStream = "\xac\xed"

// request is a command that has been recognised, but not yet decoded.
type request struct {
	caller *auth.Caller
	cmd    bsonproto.Command
	// document is nil for a text request, "CMD,queue".
	document []byte
	queue    string
}

// queueName reads QName with the tag and the decoder that the handlers' types have, so that a document
// which repeats the field cannot have one name checked and another acted on.
func (r request) queueName() (string, error) {
	if r.document == nil {
		return r.queue, nil
	}
	var named struct {
		Queue string `bson:"QName"`
	}
	err := decode(r.document, &named)
	return named.Queue, err
}

func (g *GCM) parse(caller *auth.Caller, body []byte) (request, error) {
	if bsonproto.IsDocument(body) {
		var header bsonproto.Header
		if err := decode(body, &header); err != nil {
			return request{}, err
		}
		if header.Cmd == 0 {
			return request{}, invalid("the request needs a command number in CMD")
		}
		return request{caller: caller, cmd: header.Cmd, document: body}, nil
	}
	if bytes.HasPrefix(body, []byte(javaStream)) {
		return request{}, invalid("Java serialisation (LogicalQFactory) is not supported: send BSON commands to the admin port, %d", g.config.AdminPort)
	}
	number, queue, found := strings.Cut(string(body), ",")
	cmd, err := strconv.Atoi(number)
	if !found || err != nil {
		return request{}, invalid(`the request %.40q is neither a whole BSON document nor text like "2000,QNAME"`, body)
	}
	return request{caller: caller, cmd: bsonproto.Command(cmd), queue: queue}, nil
}

func decode(document []byte, into any) error {
	if err := bsonproto.Unmarshal(document, into); err != nil {
		return invalid("cannot read the request: %.300v", err)
	}
	return nil
}

func invalid(format string, args ...any) error {
	return bsonproto.Failf(bsonproto.ReasonInvalid, format, args...)
}

func conflict(format string, args ...any) error {
	return bsonproto.Failf(bsonproto.ReasonConflict, format, args...)
}

func unavailable(format string, args ...any) error {
	return bsonproto.Failf(bsonproto.ReasonUnavailable, format, args...)
}

// handler carries out one command, and returns the document to reply with.
type handler func(context.Context, request) (any, error)

// decoded makes a handler of a function that takes its request as a Go value.
func decoded[Request any](handle func(context.Context, Request) (any, error)) handler {
	return decodedWithCaller(func(ctx context.Context, _ *auth.Caller, r Request) (any, error) { return handle(ctx, r) })
}

// decodedWithCaller is [decoded] for a function that must know who asks.
func decodedWithCaller[Request any](handle func(context.Context, *auth.Caller, Request) (any, error)) handler {
	return func(ctx context.Context, r request) (any, error) {
		if r.document == nil {
			return nil, invalid("this command takes a BSON document, not text")
		}
		var typed Request
		if err := decode(r.document, &typed); err != nil {
			return nil, err
		}
		return handle(ctx, r.caller, typed)
	}
}

// alsoAsText lets the handler of a [bsonproto.QueueRequest] take "CMD,queue".
func alsoAsText(handle handler) handler {
	return func(ctx context.Context, r request) (any, error) {
		if r.document == nil {
			r.document = bsonproto.Marshal(bsonproto.QueueRequest{Cmd: r.cmd, Queue: r.queue})
		}
		return handle(ctx, r)
	}
}

func refusal(err error) []byte {
	failure, ok := errors.AsType[*bsonproto.Failure](err)
	if !ok {
		failure = bsonproto.Failf(bsonproto.ReasonInvalid, "%v", err)
	}
	reply := failure.Reply()
	reply.Comment = strings.ToValidUTF8(reply.Comment, "?") // The comment may quote the request, and BSON readers are strict.
	return bsonproto.Marshal(reply)
}
