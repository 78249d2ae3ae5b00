package gcm

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/security/auth"
)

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
	named := struct {
		Queue string `bson:"QName"`
	}{r.queue}
	err := r.decode(&named)
	return named.Queue, err
}

func parse(caller *auth.Caller, body []byte) (request, error) {
	if bsonproto.IsDocument(body) {
		var header bsonproto.Header
		if err := (request{document: body}).decode(&header); err != nil {
			return request{}, err
		}
		if header.Cmd == 0 {
			return request{}, invalid("the request needs a command number in CMD")
		}
		return request{caller: caller, cmd: header.Cmd, document: body}, nil
	}
	number, queue, found := strings.Cut(string(body), ",")
	cmd, err := strconv.Atoi(number)
	if !found || err != nil {
		return request{}, invalid(`the request %.40q is neither a whole BSON document nor text like "2000,QNAME"`, body)
	}
	return request{caller: caller, cmd: bsonproto.Command(cmd), queue: queue}, nil
}

// decode reads the request's document. For a text request it leaves into as it is.
func (r request) decode(into any) error {
	if r.document == nil {
		return nil
	}
	if err := bsonproto.Unmarshal(r.document, into); err != nil {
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
		if err := r.decode(&typed); err != nil {
			return nil, err
		}
		return handle(ctx, r.caller, typed)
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

// audit logs who asked for a change and what came of it, and every refusal.
func (g *GCM) audit(c command, r request, err error) {
	refused := errors.Is(err, bsonproto.ErrRefused)
	if !c.logged && !refused {
		return
	}
	log := g.config.Log.With("user", r.caller.Name(), "command", c.name, "target", r.target())
	switch {
	case refused:
		log.Warn("refused a command", "cause", err)
	case err == nil:
		log.Info(auth.ChangeLogged, "outcome", "done")
	case bsonproto.ReasonOf(err) == bsonproto.ReasonPending:
		log.Info(auth.ChangeLogged, "outcome", "pending", "cause", err)
	default:
		log.Info("an admin command failed", "outcome", "failed", "cause", err)
	}
}

// target names what a request is about. It reads only names, so no hash or value reaches the log.
func (r request) target() string {
	type item struct {
		Name string `bson:"Name"`
	}
	var named struct {
		Queue      string `bson:"QName"`
		Host       string `bson:"Host"`
		Name       string `bson:"Name"`
		Exchange   int    `bson:"Exchange"`
		Group      item   `bson:"Group"`
		Subscriber item   `bson:"Subscriber"`
	}
	named.Queue = r.queue
	_ = bsonproto.Unmarshal(r.document, &named) // For a text or a malformed request, this logs what could be read.
	var parts []string
	for _, name := range []string{named.Queue, named.Group.Name, named.Subscriber.Name, named.Name, named.Host} {
		if name != "" {
			parts = append(parts, fmt.Sprintf("%.140s", name))
		}
	}
	if named.Exchange != 0 {
		parts = append(parts, fmt.Sprint("Exchange ", named.Exchange))
	}
	return strings.Join(parts, " ")
}
