package auth_test

import (
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// The rules, written down a second time and in other terms than the servers use. matrix_test.go
// holds a cluster to them.

// rule says who may: any of the rights on the queue, or on * if it ends with that.
type rule string

const (
	hostsOnly rule = "host"
	anyUser   rule = "login"
	anyRight  rule = "publish subscribe observe"
)

const (
	// orders is durable, and has the group packers.
	orders = "orders"
	// absent matches the same patterns. Commands that would harm orders name it.
	absent  = "orders-absent"
	noQueue = "does not exist"
)

type doc = map[string]any

type commandRow struct {
	cmd     int
	ports   string
	rule    rule
	request doc
	// fails is part of the comment that a caller with the right gets. Without it, that one succeeds.
	fails string
}

func commandRows() []commandRow {
	queue, missing, host := doc{"QName": orders}, doc{"QName": absent}, doc{"Host": "192.0.2.1"}
	return []commandRow{
		{1007, "lookup", anyRight, queue, "text only"},
		{2000, "lookup", anyRight, queue, ""},
		{2100, "lookup", anyUser, nil, ""},
		{2101, "lookup admin", anyRight, queue, ""},
		{2900, "lookup", hostsOnly, nil, "a host needs an ID"},
		{2901, "lookup", hostsOnly, nil, ""},
		{2902, "lookup", hostsOnly, nil, "a GCM that joins needs"},

		{2001, "admin", "admin", missing, noQueue},
		{2002, "admin", "admin", missing, noQueue},
		{2003, "admin", "admin", queue, "exists"},
		{2004, "admin", "admin", missing, noQueue},
		{2005, "admin", "admin", missing, noQueue},
		{2006, "admin", "admin", missing, noQueue},
		{2007, "admin", "observe", queue, "no scaling rules"},
		{2009, "admin", anyUser, nil, ""},
		{2102, "admin", anyUser, nil, ""},
		{2103, "admin", "observe *", nil, ""},
		{2104, "admin", "observe", queue, ""},
		{2104, "admin", anyUser, nil, ""},
		{2105, "admin", "admin", missing, noQueue},
		{2106, "admin", "admin", missing, noQueue},
		{2107, "admin", "admin", missing, noQueue},
		{2108, "admin", "admin *", host, "192.0.2.1"},
		{2109, "admin", "admin *", host, "192.0.2.1"},
		{2110, "admin", "admin *", host, "192.0.2.1"},
		{2111, "admin", "observe *", nil, ""},
		{2112, "admin", "admin", missing, noQueue},
		{2113, "admin", "observe *", nil, ""},
		{2114, "admin", "admin *", host, "192.0.2.1"},
		{2115, "admin", "admin *", host, "192.0.2.1"},
		{2116, "admin", "admin *", nil, ""},
		{2117, "admin", "subscribe", doc{"QName": orders, "Group": doc{"Name": "packers"}}, ""},
		{2118, "admin", "admin", doc{"QName": orders, "Group": doc{"Name": "none"}}, "has no group"},
		{2119, "admin", "publish", doc{"QName": orders, "Name": "rate"}, ""},
		{2120, "admin", "publish subscribe", queue, ""},
		{2121, "admin", "publish", doc{"QName": orders, "Name": "none"}, "has no value"},
		{2122, "admin", "admin *", doc{"Name": "keyless"}, "needs a secret"},
		{2123, "admin", "admin *", nil, ""},
		{2124, "admin", "admin *", doc{"Name": "none"}, "no user"},
		{2125, "admin", "observe *", nil, ""},
		{2126, "admin", "admin", queue, ""},
		{2130, "admin", "admin", missing, noQueue},
		{2131, "admin", "admin", missing, noQueue},
		{2132, "admin", "admin", missing, noQueue},
		{2133, "admin", "admin", doc{"QName": orders, "Group": doc{"Name": "none", "MaxAttempts": 1}}, "has no group"},
		{2134, "admin", "admin", doc{"QName": orders, "Group": doc{"Name": "none"}}, "has no group"},
		{2135, "admin", "admin", doc{"QName": orders, "Group": doc{"Name": "none"}}, "has no group"},
		{2136, "lookup admin", anyUser, nil, ""},
		{2137, "admin", "subscribe", doc{"QName": orders, "Subscriber": doc{"Name": "audit"}}, ""},
		{2138, "admin", "admin", doc{"QName": orders, "Subscriber": doc{"Name": "none"}}, "has no named subscriber"},
		{2139, "admin", "admin", doc{"QName": orders, "QueueID": "earlier"}, "created anew"},
		{2140, "admin", "admin", doc{"QName": orders, "QueueID": "earlier"}, "created anew"},
		{2141, "admin", "admin *", doc{"Name": "none"}, "no user"},
		{2142, "admin", "admin *", doc{"Name": "none"}, "no user"},
		{2910, "admin", "admin", queue, ""},
		{2911, "admin", "admin", missing, "the export is malformed"},
		{2912, "admin", "admin", missing, "needs a host"},
	}
}

type serviceRow struct {
	service wire.Service
	action  wire.Action
	rule    rule
}

func serviceRows() []serviceRow {
	return []serviceRow{
		{wire.Publish, "", "publish"},
		{wire.MonitorPublisher, "", "publish"},
		{wire.Results, "", "publish"},
		{wire.Subscribe, "", "subscribe"},
		{wire.MonitorSubscriber, "", "subscribe"},
		{wire.Work, "", "subscribe"},
		{wire.Dead, wire.List, "subscribe"},
		{wire.Dead, wire.Retry, "admin"},
		{wire.Dead, wire.Purge, "admin"},
		{wire.Dead, wire.PurgeMessages, "admin"},
		{wire.Dead, wire.PreviewPurge, "admin"},
		{wire.Export, "", "admin"},
		{wire.Import, "", "admin"},
		{wire.Claim, "", hostsOnly},
		{wire.Name, "", "subscribe"},
		{wire.Name, wire.List, "observe"},
		{wire.Name, wire.Rewind, "admin"},
		{wire.Last, wire.Get, "subscribe"},
		{wire.Last, wire.List, "subscribe"},
		{wire.Last, wire.Forget, "publish"},
		{wire.Handover, "", hostsOnly},
		{wire.Unfinished, "", hostsOnly},
		{wire.KPIs, "", "observe"},
		{wire.Measure, "", hostsOnly},
		{wire.Mesh, "", hostsOnly},
	}
}

type portRow struct {
	name, addr string
	as         zmtp.SocketType
	rule       rule
}

func (w *world) portRows() []portRow {
	return []portRow{
		{"lookup", w.addr("lookup"), zmtp.Req, anyUser},
		{"admin", w.addr("admin"), zmtp.Req, anyUser},
		{"topology", w.TopologyAddr(), zmtp.Sub, "observe *"},
		{"host", address.OfHost(w.Node(0).Name()), zmtp.Dealer, anyUser},
		{"host, for REQ,", address.OfHost(w.Node(0).Name()), zmtp.Req, anyUser},
		{"gateway", w.Node(0).GatewayAddr(), zmtp.Push, anyUser},
		{"front", w.exchangePort(cluster.FrontPort), zmtp.Push, "publish"},
		{"back", w.exchangePort(cluster.BackPort), zmtp.Sub, "subscribe"},
		{"leave", w.exchangePort(cluster.LeavePort), zmtp.Req, "publish"},
		{"KPI reader", w.monitorPort(cluster.KPIPort), zmtp.Sub, "observe"},
		{"KPI reporter", w.monitorPort(cluster.KPIPort), zmtp.Pub, "subscribe"},
		{"Monitor", w.monitorPort(cluster.AssignPort), zmtp.Req, "publish subscribe"},
		{"publisher notices", w.monitorPort(cluster.PublisherNoticePort), zmtp.Sub, "publish"},
		{"subscriber notices", w.monitorPort(cluster.SubscriberNoticePort), zmtp.Sub, "subscribe"},
	}
}

// textRow is a request whose only refusal is an empty reply.
type textRow struct {
	addr, request string
	rule          rule
}

func (w *world) textRows() []textRow {
	monitor := w.monitorPort(cluster.AssignPort)
	return []textRow{
		{w.addr("lookup"), "1007," + orders, anyRight},
		{monitor, "1,Hello", "subscribe"},
		{monitor, "2,someone", "publish"},
		{monitor, "3,someone", "publish"},
	}
}

// factoryRow is a request of the original Java RoQ's LogicalQFactory.
type factoryRow struct {
	port, request string
	rule          rule
	// served is part of the reply's first frame, and refused is all of it.
	served, refused string
}

// factoryRows come in an order in which each person leaves the cluster as it was.
func factoryRows() []factoryRow {
	return []factoryRow{
		{"lookup", "2,someone", anyUser, "java.util.ArrayList", ""},
		{"host", "1011", "observe *", "0", "1101"},
		{"host", "1002," + absent, "admin", "1003,tcp://", "1004, "},
		{"lookup", "1002," + orders + ",m,s,h", "admin", "1003", "1004"},
		{"host", "1009," + absent + ",m,s", "admin", "0", "1101"},
		{"host", "1008," + absent, "admin", "0, ", "1101, "},
		{"lookup", "1008," + absent, "admin", "0", "1101"},
	}
}
