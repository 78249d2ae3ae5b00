package statmon

import (
	"context"
	"slices"

	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

func (s *StatMonitor) listen() (err error) {
	if s.config.Port == 0 {
		return nil
	}
	s.ports, err = s.config.Server.ListenAll(map[string]server.Service{address.Join(s.config.Listen, s.config.Port): {
		Name: "KPI", Peers: slices.Concat(zmtp.Subscribers, zmtp.Publishers), NeedOf: needOf, Queue: s.config.Queue.Name, Serve: s.servePlain,
	}})
	s.ports.Start()
	return err
}

// needOf lets observers read the KPIs, and subscribers report theirs.
func needOf(peer zmtp.SocketType) auth.Need {
	if slices.Contains(zmtp.Subscribers, peer) {
		return auth.Observe
	}
	return auth.Subscribe
}

// servePlain tells the port's two kinds of peer apart: those that read KPIs, and those that report one.
func (s *StatMonitor) servePlain(ctx context.Context, c *zmtp.Conn) error {
	if slices.Contains(zmtp.Subscribers, c.Peer()) {
		return s.broadcast.Serve(ctx, c)
	}
	if err := c.SubscribeToAll(); err != nil {
		return err
	}
	for {
		frames, err := c.Receive(s.config.Server.Limits().Request)
		if err != nil {
			return err
		}
		kpi, err := parseSubscriberKPI(frames)
		if err == nil {
			err = s.SubscriberReport(kpi)
		}
		if err != nil {
			s.config.Log.Warn("ignored a subscriber's report", "peer", c.RemoteAddr(), "cause", err)
		}
	}
}
