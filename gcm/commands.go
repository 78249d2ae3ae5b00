package gcm

import (
	"context"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/export"
	"github.com/roq-go/roq/internal/security/auth"
)

// port is a set of the ports that take commands.
type port uint8

const (
	lookupPort port = 1 << iota
	adminPort
)

// scope says what a caller must have a command's right on.
type scope uint8

const (
	onCluster scope = iota
	// onQueue asks for the right on the queue in QName.
	onQueue
	// onQueueIfNamed lets any user ask without a name. The handler then leaves out what the user may not see.
	onQueueIfNamed
)

// access says how current the State must be before a command is handled.
type access uint8

const (
	stateless access = iota
	// A reading command is answered from this member's State, and needs no majority.
	reading
	// A changing command sees every earlier change, through whichever GCM that was made.
	changing
)

// command is one row of the table of all that a GCM can be asked.
type command struct {
	name    string
	ports   port
	need    auth.Need
	scope   scope
	logged  bool
	access  access
	handler handler
}

func (g *GCM) commandTable() map[bsonproto.Command]command {
	const logged, quiet = true, false
	return map[bsonproto.Command]command{
		bsonproto.CmdDescribe:   {"describe", lookupPort, auth.Login, onCluster, quiet, stateless, decoded(g.describe)},
		bsonproto.CmdLookup:     {"look up", lookupPort, auth.AnyRight, onQueue, quiet, reading, g.lookUp},
		bsonproto.CmdLookupText: {"look up", lookupPort, auth.AnyRight, onQueue, quiet, reading, g.lookUpText},
		bsonproto.CmdQueue:      {"show queue", lookupPort | adminPort, auth.AnyRight, onQueue, quiet, reading, decoded(g.describeQueue)},
		bsonproto.CmdCheckLevel: {"check level", lookupPort | adminPort, auth.Login, onCluster, quiet, reading, decoded(g.checkLevel)},

		cluster.CmdRegister: {"register host", lookupPort, auth.Host, onCluster, quiet, stateless, refuseRegister},
		cmdProbe:            {"probe GCM", lookupPort, auth.Host, onCluster, quiet, stateless, decoded(g.answerProbe)},
		cmdJoin:             {"join GCM", lookupPort, auth.Host, onCluster, logged, changing, decoded(g.admitMember)},

		bsonproto.CmdCreateQueue:    {"create queue", adminPort, auth.Admin, onQueue, logged, changing, decoded(g.createQueue)},
		bsonproto.CmdRemoveQueue:    {"remove queue", adminPort, auth.Admin, onQueue, logged, changing, decoded(g.removeQueue)},
		bsonproto.CmdRemoveQueueIf:  {"remove queue", adminPort, auth.Admin, onQueue, logged, changing, decoded(g.removeQueueIf)},
		bsonproto.CmdStopQueue:      {"stop queue", adminPort, auth.Admin, onQueue, logged, changing, decoded(g.stopQueue)},
		bsonproto.CmdStartQueue:     {"start queue", adminPort, auth.Admin, onQueue, logged, changing, decoded(g.startQueue)},
		bsonproto.CmdSetStorage:     {"set storage", adminPort, auth.Admin, onQueue, logged, changing, decoded(g.setStorage)},
		bsonproto.CmdPreviewStorage: {"preview storage", adminPort, auth.Admin, onQueue, quiet, reading, decoded(g.previewStorage)},
		bsonproto.CmdAddExchange:    {"add exchange", adminPort, auth.Admin, onQueue, logged, changing, decoded(g.addExchange)},
		bsonproto.CmdRemoveExchange: {"remove exchange", adminPort, auth.Admin, onQueue, logged, changing, decoded(g.removeExchange)},
		bsonproto.CmdSetRules:       {"set rules", adminPort, auth.Admin, onQueue, logged, changing, decoded(g.setRules)},
		bsonproto.CmdReplaceRules:   {"replace rules", adminPort, auth.Admin, onQueue, logged, changing, decoded(g.setRules)},
		bsonproto.CmdReplaceRulesIf: {"replace rules", adminPort, auth.Admin, onQueue, logged, changing, decoded(g.replaceRulesIf)},
		bsonproto.CmdClearRules:     {"clear rules", adminPort, auth.Admin, onQueue, logged, changing, decoded(g.clearRules)},
		bsonproto.CmdGetRules:       {"show rules", adminPort, auth.Observe, onQueue, quiet, reading, decoded(g.getRules)},
		bsonproto.CmdGetCloud:       {"show cloud", adminPort, auth.Login, onCluster, quiet, stateless, decoded(describeCloud)},
		bsonproto.CmdListQueues:     {"list queues", adminPort, auth.Login, onCluster, quiet, reading, decodedWithCaller(g.listQueues)},
		bsonproto.CmdStats:          {"show stats", adminPort, auth.Observe, onQueueIfNamed, quiet, reading, decodedWithCaller(g.stats)},

		bsonproto.CmdVerifyQueue:  {"verify queue", adminPort, auth.Admin, onQueue, logged, changing, decoded(g.verifyQueue)},
		bsonproto.CmdVerification: {"show verification", adminPort, auth.Admin, onQueue, quiet, changing, decoded(g.verification)},
		bsonproto.CmdSalvageQueue: {"salvage queue", adminPort, auth.Admin, onQueue, logged, changing, decoded(g.salvageQueue)},

		export.CmdDefinition:   {"export queue", adminPort, auth.Admin, onQueue, logged, changing, decoded(g.definition)},
		export.CmdPlanImport:   {"plan import", adminPort, auth.Admin, onQueue, quiet, changing, decodedWithCaller(g.planImport)},
		export.CmdCommitImport: {"import queue", adminPort, auth.Admin, onQueue, logged, changing, decodedWithCaller(g.commitImport)},

		bsonproto.CmdCreateGroup: {"create group", adminPort, auth.Subscribe, onQueue, logged, changing, decodedWithCaller(g.createGroup)},
		bsonproto.CmdRemoveGroup: {"remove group", adminPort, auth.Admin, onQueue, logged, changing, decoded(g.removeGroup)},
		bsonproto.CmdSetGroup:    {"set group", adminPort, auth.Admin, onQueue, logged, changing, decodedWithCaller(g.setGroup)},
		bsonproto.CmdPauseGroup:  {"pause group", adminPort, auth.Admin, onQueue, logged, changing, decoded(g.pauseOrResumeGroup)},
		bsonproto.CmdResumeGroup: {"resume group", adminPort, auth.Admin, onQueue, logged, changing, decoded(g.pauseOrResumeGroup)},
		bsonproto.CmdSetValue:    {"set value", adminPort, auth.Publish, onQueue, logged, changing, decoded(g.editValue)},
		bsonproto.CmdRemoveValue: {"remove value", adminPort, auth.Publish, onQueue, logged, changing, decoded(g.editValue)},
		bsonproto.CmdListValues:  {"list values", adminPort, auth.Publish | auth.Subscribe, onQueue, quiet, reading, decoded(g.listValues)},

		bsonproto.CmdCreateSubscriber: {"create subscriber", adminPort, auth.Subscribe, onQueue, logged, changing, decoded(g.createSubscriber)},
		bsonproto.CmdRemoveSubscriber: {"remove subscriber", adminPort, auth.Admin, onQueue, logged, changing, decoded(g.removeSubscriber)},

		bsonproto.CmdClusterStatus: {"show status", adminPort, auth.Observe, onCluster, quiet, reading, decoded(g.clusterStatus)},
		bsonproto.CmdListHosts:     {"list hosts", adminPort, auth.Observe, onCluster, quiet, reading, decoded(g.listHosts)},
		bsonproto.CmdListGCMs:      {"list GCMs", adminPort, auth.Observe, onCluster, quiet, reading, decoded(g.listGCMs)},
		bsonproto.CmdEvents:        {"list events", adminPort, auth.Observe, onCluster, quiet, reading, decodedWithCaller(g.listEvents)},
		bsonproto.CmdDrainHost:     {"drain host", adminPort, auth.Admin, onCluster, logged, changing, decoded(g.drainHost)},
		bsonproto.CmdResumeHost:    {"resume host", adminPort, auth.Admin, onCluster, logged, changing, decoded(g.resumeHost)},
		bsonproto.CmdRemoveHost:    {"remove host", adminPort, auth.Admin, onCluster, logged, changing, decoded(g.removeHost)},
		bsonproto.CmdAddGCM:        {"add GCM", adminPort, auth.Admin, onCluster, logged, changing, decoded(g.addGCM)},
		bsonproto.CmdRemoveGCM:     {"remove GCM", adminPort, auth.Admin, onCluster, logged, changing, decoded(g.removeGCM)},
		bsonproto.CmdBackup:        {"back up", adminPort, auth.Admin, onCluster, logged, reading, decoded(g.backUp)},
		bsonproto.CmdAddUser:       {"add user", adminPort, auth.Admin, onCluster, logged, changing, decoded(g.addUser)},
		bsonproto.CmdRemoveUser:    {"remove user", adminPort, auth.Admin, onCluster, logged, changing, decodedWithCaller(g.removeUser)},
		bsonproto.CmdSetUser:       {"set user", adminPort, auth.Admin, onCluster, logged, changing, decoded(g.setUser)},
		bsonproto.CmdRotateUser:    {"rotate user", adminPort, auth.Admin, onCluster, logged, changing, decoded(g.rotateUser)},
		bsonproto.CmdListUsers:     {"list users", adminPort, auth.Admin, onCluster, quiet, reading, decoded(g.listUsers)},
	}
}

// check says why the caller may not give this command.
func (c command) check(r request) error {
	if c.scope == onCluster {
		return r.caller.Check(c.need, auth.WholeCluster)
	}
	queue, err := r.queueName()
	switch {
	case err != nil:
		return err
	case c.scope == onQueueIfNamed && queue == "":
		return r.caller.Check(auth.Login, auth.WholeCluster)
	}
	return r.caller.Check(c.need, queue)
}

// answer returns the reply to any request.
func (g *GCM) answer(ctx context.Context, on port, caller *auth.Caller, body []byte) []byte {
	r, err := parse(caller, body)
	if err != nil {
		return refusal(err)
	}
	c, known := g.commands[r.cmd]
	switch {
	case !known:
		return refusal(invalid("unknown command %d", r.cmd))
	case c.ports&on == 0 && on == adminPort:
		return refusal(invalid("command %d belongs on the lookup port: send it to port %d", r.cmd, g.config.LookupPort))
	case c.ports&on == 0:
		return refusal(invalid("command %d is an admin command: send it to port %d", r.cmd, g.config.AdminPort))
	case on == adminPort:
		// Only known commands get here, which bounds the metric's labels.
		defer prometheus.NewTimer(g.adminLatency.WithLabelValues(strconv.Itoa(int(r.cmd)))).ObserveDuration()
	}
	var reply any
	err = c.check(r)
	if err == nil {
		reply, err = g.handle(ctx, c, r)
	}
	g.audit(c, r, err)
	if r.cmd == bsonproto.CmdLookupText && r.document == nil {
		text, _ := reply.(string) // The text is empty after a failure, since this command has no way to say why.
		return []byte(text)
	}
	if err != nil {
		return refusal(err)
	}
	return bsonproto.Marshal(reply)
}

// handle is the only caller of the handlers. It first waits for the State that the command needs.
func (g *GCM) handle(ctx context.Context, c command, r request) (reply any, err error) {
	switch c.access {
	case changing:
		err = g.barrier(ctx)
	case reading:
		err = g.awaitReadable(ctx)
	case stateless:
	}
	if err != nil {
		return nil, err
	}
	mayBeStale := c.access == reading && !g.isCurrent()
	reply, err = c.handler(ctx, r)
	if mayBeStale && bsonproto.CodeOf(err) == bsonproto.CodeNoQueue {
		return nil, unavailable("this GCM knows no such queue, but is not in touch with a majority of the GCMs")
	}
	return reply, err
}
