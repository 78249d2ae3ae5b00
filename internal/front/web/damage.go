package web

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/roq-go/roq/bsonproto"
)

// verifyTime bounds a request that has whole logs read.
const verifyTime = time.Hour

// unhurried lifts the server's limit on the time to a reply.
func unhurried(handle handler) handler {
	return func(c call) (any, error) {
		if err := c.response.SetWriteDeadline(time.Now().Add(verifyTime + time.Minute)); err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(c.ctx, verifyTime)
		defer cancel()
		c.ctx = ctx
		return handle(c)
	}
}

func verifyQueue(c call) (any, error) { return c.VerifyQueue(c.ctx, c.name) }

// salvageQueue asks first, as roqctl does: without ?yes=true it only says what would be lost.
func salvageQueue(c call) (any, error) {
	yes, err := strconv.ParseBool(cmp.Or(c.request.URL.Query().Get("yes"), "false"))
	if err != nil {
		return nil, errors.New("yes is true or false")
	}
	v, err := c.VerifyQueue(c.ctx, c.name)
	if err != nil {
		return nil, err
	}
	for _, x := range v.Exchanges {
		if x.Salvage != nil && !yes {
			return nil, bsonproto.Failf(bsonproto.ReasonConflict, "add ?yes=true to salvage Exchange %d: %s", x.ID, x.Salvage)
		}
	}
	return c.SalvageQueue(c.ctx, v)
}
