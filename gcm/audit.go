package gcm

import (
	"errors"
	"fmt"
	"strings"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/security/auth"
)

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
	var named struct {
		Queue    string `bson:"QName"`
		Host     string `bson:"Host"`
		Name     string `bson:"Name"`
		Exchange int    `bson:"Exchange"`
		Group    struct {
			Name string `bson:"Name"`
		} `bson:"Group"`
	}
	named.Queue = r.queue
	_ = bsonproto.Unmarshal(r.document, &named) // For a text or a malformed request, this logs what could be read.
	var parts []string
	for _, name := range []string{named.Queue, named.Group.Name, named.Name, named.Host} {
		if name != "" {
			parts = append(parts, fmt.Sprintf("%.140s", name))
		}
	}
	if named.Exchange != 0 {
		parts = append(parts, fmt.Sprint("Exchange ", named.Exchange))
	}
	return strings.Join(parts, " ")
}
