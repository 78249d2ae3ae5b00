package statmon

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/roq-go/roq/bsonproto"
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

const (
	maxSubscriberID = 512
	maxNumber       = 32
)

// parseSubscriberKPI reads "31,minute,total,received,id,meanLat", in which the ID may hold commas.
func parseSubscriberKPI(frames [][]byte) (bsonproto.SubscriberKPI, error) {
	fields := strings.SplitN(string(frames[0]), ",", 5)
	comma := strings.LastIndexByte(fields[len(fields)-1], ',')
	if len(frames) != 1 || len(fields) < 5 || fields[0] != "31" || comma < 0 {
		return bsonproto.SubscriberKPI{}, errors.New(`want one frame, "31,minute,total,received,id,meanLat"`)
	}
	return bsonproto.SubscriberKPI{
		Minute: fields[1], TotalReceived: fields[2], Received: fields[3],
		Subscriber: fields[4][:comma], MeanLatency: fields[4][comma+1:],
	}, nil
}

// checkSubscriberKPI refuses a report that would make the readers of the broadcast fail.
func checkSubscriberKPI(kpi bsonproto.SubscriberKPI) error {
	for _, count := range []string{kpi.Minute, kpi.TotalReceived, kpi.Received} {
		if _, err := strconv.ParseInt(count, 10, 64); err != nil || len(count) > maxNumber {
			return fmt.Errorf("%.32q is not a whole number", count)
		}
	}
	ms, err := strconv.ParseFloat(kpi.MeanLatency, 64)
	if err != nil || math.IsNaN(ms) || math.IsInf(ms, 0) || len(kpi.MeanLatency) > maxNumber {
		return fmt.Errorf("the mean latency %.32q is not a number", kpi.MeanLatency)
	}
	if len(kpi.Subscriber) > maxSubscriberID || !utf8.ValidString(kpi.Subscriber) {
		return fmt.Errorf("a subscriber's ID is UTF-8 of at most %d bytes", maxSubscriberID)
	}
	return nil
}
