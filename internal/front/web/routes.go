package web

import (
	"net/http"

	"github.com/roq-go/roq/client"
)

// route is one request of the API. The server, the OpenAPI document and the tests all go by these rows.
type route struct {
	// name is the OpenAPI operation's, which generated clients give to a function.
	name, pattern, summary string
	handle                 handler
	// query and headers name the parameters, which openapi.go explains.
	query, headers []string
	// body and reply are a zero value of the JSON document, a [media], or nil for none.
	body, reply any
	// status is that of success, if it is neither 200 with a reply nor 204 without one.
	status int
}

// media is a body that is not one JSON document. If it is a series of them, item is the usual one.
type media struct {
	contentType string
	item        any
}

var rawBytes = media{contentType: "application/octet-stream"}

const (
	queuePath = "/api/queues/{name}"
	groupPath = queuePath + "/groups/{group}"
)

// apiRoutes returns the JSON API. It calls the cluster as an ordinary client with the login of the request.
// So it works on any host, and a user can do nothing here that the other ports would refuse.
func (s *Server) apiRoutes() []route {
	var all []route
	for _, part := range [][]route{s.clusterRoutes(), queueRoutes(), s.messageRoutes(), s.storageRoutes(), s.groupRoutes(), s.jobRoutes()} {
		all = append(all, part...)
	}
	return all
}

func (s *Server) clusterRoutes() []route {
	return []route{
		{name: "describeAPI", pattern: "GET /api/openapi.json", summary: "Get this document", reply: map[string]any{},
			handle: func(apiRequest) (any, error) { return describeAPI(s.apiRoutes()), nil }},
		{name: "describeCluster", pattern: "GET /api/cluster", summary: "Get the hosts, the queues and their statistics", reply: clusterReply{},
			handle: describeCluster},
		{name: "getClusterStatus", pattern: "GET /api/cluster/status", summary: "Get the cluster's level and health", reply: client.ClusterStatus{},
			handle: func(c apiRequest) (any, error) { return c.ClusterStatus(c.ctx) }},
		{name: "listStats", pattern: "GET /api/stats", summary: "List the running queues' statistics", reply: []client.QueueStats{},
			handle: func(c apiRequest) (any, error) { return list(c.AllStats(c.ctx)) }},
		{name: "listEvents", pattern: "GET /api/events", summary: "List the recent events", reply: []client.Event{},
			handle: func(c apiRequest) (any, error) { return list(c.Events(c.ctx)) }},
		{name: "listHosts", pattern: "GET /api/hosts", summary: "List the hosts", reply: []client.Host{},
			handle: func(c apiRequest) (any, error) { return list(c.Hosts(c.ctx)) }},
		{name: "drainHost", pattern: "POST /api/hosts/{name}/drain", summary: "Move all work off a host", handle: byName((*client.Client).DrainHost)},
		{name: "resumeHost", pattern: "POST /api/hosts/{name}/resume", summary: "Give a drained host work again", handle: byName((*client.Client).ResumeHost)},
		{name: "removeHost", pattern: "DELETE /api/hosts/{name}", summary: "Forget a host that is down", handle: byName((*client.Client).RemoveHost)},
	}
}

func queueRoutes() []route {
	return []route{
		{name: "listQueues", pattern: "GET /api/queues", summary: "List the queues", reply: []client.Queue{},
			handle: func(c apiRequest) (any, error) { return list(c.Queues(c.ctx)) }},
		{name: "createQueue", pattern: "POST /api/queues", summary: "Create a queue", body: queueBody{}, reply: client.Queue{}, status: http.StatusCreated,
			handle: withBody(createQueue)},
		{name: "getQueue", pattern: "GET " + queuePath, summary: "Get a queue", reply: client.Queue{},
			handle: func(c apiRequest) (any, error) { return c.Queue(c.ctx, c.name) }},
		{name: "getStats", pattern: "GET " + queuePath + "/stats", summary: "Get a queue's statistics", reply: client.QueueStats{},
			handle: func(c apiRequest) (any, error) { return c.Stats(c.ctx, c.name) }},
		{name: "removeQueue", pattern: "DELETE " + queuePath, summary: "Remove a queue and its messages", query: []string{"id"}, handle: removeQueue},
		{name: "stopQueue", pattern: "POST " + queuePath + "/stop", summary: "Stop a queue", handle: byName((*client.Client).StopQueue)},
		{name: "startQueue", pattern: "POST " + queuePath + "/start", summary: "Start a stopped queue", handle: byName((*client.Client).StartQueue)},
		{name: "addExchange", pattern: "POST " + queuePath + "/exchanges", summary: "Add an Exchange", body: exchangeBody{}, handle: withBody(addExchange)},
		{name: "removeExchange", pattern: "DELETE " + queuePath + "/exchanges/{id}", summary: "Retire an Exchange", query: []string{"discard"},
			handle: removeExchange},
		{name: "setRules", pattern: "PUT " + queuePath + "/rules", summary: "Set the scaling rules", query: []string{"id", "was"}, body: client.Rules{},
			handle: withBody(setRules)},
		{name: "clearRules", pattern: "DELETE " + queuePath + "/rules", summary: "Clear the scaling rules", query: []string{"id", "was"}, handle: clearRules},
	}
}

func (s *Server) messageRoutes() []route {
	key := []string{"key"}
	return []route{
		{name: "publish", pattern: "POST " + queuePath + "/messages", summary: "Publish the body. Each request header Roq-Header-NAME gives it a header",
			query: key, headers: []string{"Roq-Delay", "Roq-TTL", idHeader}, body: rawBytes, reply: placeReply{}, status: http.StatusCreated, handle: s.publish},
		{name: "publishBatch", pattern: "POST " + queuePath + "/batch", summary: "Publish a message for each line of JSON",
			query: key, headers: []string{"Roq-Delay", "Roq-TTL"}, body: media{contentType: "application/x-ndjson"}, reply: batchReply{}, status: http.StatusCreated,
			handle: s.publishBatch},
		{name: "listMessages", pattern: "GET " + queuePath + "/messages", summary: "Get a page of stored messages, oldest first",
			query: []string{"from", "prefix", "match", "limit"}, reply: messagePage{}, handle: ownPage(s.listMessages)},
		{name: "listNewest", pattern: "GET " + queuePath + "/messages/newest", summary: "Get a page of previews, newest first",
			query: []string{"before", "prefix", "match", "limit"}, reply: newestPage{}, handle: ownPage(s.listNewest)},
		{name: "getMessage", pattern: "GET " + queuePath + "/messages/{place}", summary: "Get a stored message", reply: messageJSON{},
			handle: ownPage(s.withMessage(showMessage))},
		{name: "getPayload", pattern: "GET " + queuePath + "/messages/{place}/payload", summary: "Download a stored message's payload", reply: rawBytes,
			handle: ownPage(s.withMessage(downloadPayload))},
		{name: "getLast", pattern: "GET " + queuePath + "/last", summary: "Get a key's last value", query: key, reply: messageJSON{},
			handle: ownPage(s.withLast(showMessage))},
		{name: "getLastPayload", pattern: "GET " + queuePath + "/last/payload", summary: "Download the payload of a key's last value", query: key, reply: rawBytes,
			handle: ownPage(s.withLast(downloadPayload))},
		{name: "forgetLast", pattern: "DELETE " + queuePath + "/last", summary: "Forget a key's last value", query: key, handle: forgetLast},
		{name: "peek", pattern: "GET " + queuePath + "/peek", summary: "Get some messages of the next second", query: []string{"prefix", "sample"},
			reply: []peekedMessage{}, handle: s.peek},
		{name: "stream", pattern: "GET " + queuePath + "/stream", summary: "Receive the events message, gap and failure",
			query: []string{"from", "prefix", "match", "preview", "name"}, headers: []string{lastEventHeader}, reply: media{"text/event-stream", messageJSON{}},
			handle: ownPage(s.stream)},
		{name: "listSubscribers", pattern: "GET " + queuePath + "/subscribers", summary: "List the named subscribers", reply: []client.NamedSubscriberStats{},
			handle: listSubscribers},
		{name: "commitSubscriber", pattern: "POST " + queuePath + "/subscribers/{subscriber}/commit", summary: "Count all up to an event's ID as handled",
			body: commitBody{}, handle: withBody(s.commitSubscriber)},
		{name: "rewindSubscriber", pattern: "POST " + queuePath + "/subscribers/{subscriber}/rewind", summary: "Move a named subscriber",
			body: rewindBody{}, reply: rewindReply{}, handle: withBody(rewindSubscriber)},
		{name: "removeSubscriber", pattern: "DELETE " + queuePath + "/subscribers/{subscriber}", summary: "Remove a named subscriber", handle: removeSubscriber},
	}
}

func (s *Server) storageRoutes() []route {
	return []route{
		{name: "setStorage", pattern: "PUT " + queuePath + "/storage", summary: "Change the replicas or the retention", body: client.Storage{},
			handle: setByName((*client.Client).SetStorage)},
		{name: "previewStorage", pattern: "PUT " + queuePath + "/storage/preview", summary: "Count the messages that such a change would delete",
			body: client.Storage{}, reply: previewReply{}, handle: withBody(previewStorage)},
		{name: "verifyQueue", pattern: "POST " + queuePath + "/verify", summary: "Check every replica for damage", reply: client.Verification{},
			handle: longRunning(func(c apiRequest) (any, error) { return c.VerifyQueue(c.ctx, c.name) })},
		{name: "salvageQueue", pattern: "POST " + queuePath + "/salvage", summary: "Give up what no replica has intact", query: []string{"yes"},
			reply: client.Verification{}, handle: longRunning(salvageQueue)},
		{name: "purgeQueue", pattern: "POST " + queuePath + "/purge", summary: "Delete stored messages", query: []string{"id"},
			body: purgeBody{}, reply: client.PurgeResult{}, handle: longRunning(withBody(purgeQueue))},
		{name: "exportQueue", pattern: "GET " + queuePath + "/export", summary: "Download a backup", reply: rawBytes, handle: ownPage(s.exportQueue)},
		{name: "importQueue", pattern: "POST " + queuePath + "/import", summary: "Create a queue from a backup", query: []string{"yes"},
			body: rawBytes, reply: client.ImportResult{}, handle: s.importQueue},
	}
}

func (s *Server) groupRoutes() []route {
	return []route{
		{name: "listGroups", pattern: "GET " + queuePath + "/groups", summary: "List the groups", reply: []groupReply{},
			handle: func(c apiRequest) (any, error) { return listGroups(c) }},
		{name: "getGroup", pattern: "GET " + groupPath, summary: "Get a group", reply: groupReply{}, handle: showGroup},
		{name: "createGroup", pattern: "PUT " + groupPath, summary: "Create a group", body: groupBody{}, handle: withBody(createGroup)},
		{name: "setGroup", pattern: "PATCH " + groupPath, summary: "Change a group's settings", body: groupBody{}, handle: withBody(setGroup)},
		{name: "removeGroup", pattern: "DELETE " + groupPath, summary: "Remove a group", handle: byGroup((*client.Client).RemoveGroup)},
		{name: "pauseGroup", pattern: "POST " + groupPath + "/pause", summary: "Stop handing out jobs", handle: byGroup((*client.Client).PauseGroup)},
		{name: "resumeGroup", pattern: "POST " + groupPath + "/resume", summary: "Hand out jobs again", handle: byGroup((*client.Client).ResumeGroup)},
		{name: "purgeGroup", pattern: "POST " + groupPath + "/purge", summary: "Delete the waiting jobs", reply: countReply{},
			handle: longRunning(withBody(purgeGroup))},
		{name: "rewindGroup", pattern: "POST " + groupPath + "/rewind", summary: "Run stored messages as jobs again", body: rewindBody{}, reply: rewindReply{},
			handle: longRunning(withBody(rewindGroup))},
		{name: "listDead", pattern: "GET " + groupPath + "/dead", summary: "Get a page of dead jobs", query: []string{"after", "limit"}, reply: deadPage{},
			handle: s.listDead},
		{name: "retryDead", pattern: "POST " + groupPath + "/dead/retry", summary: "Retry dead jobs", body: choiceBody{}, reply: countReply{},
			handle: onDeadJobs((*client.Client).RetryDead, (*client.Client).RetryDeadJobs)},
		{name: "purgeDead", pattern: "POST " + groupPath + "/dead/purge", summary: "Delete dead jobs", body: choiceBody{}, reply: countReply{},
			handle: onDeadJobs((*client.Client).PurgeDead, (*client.Client).PurgeDeadJobs)},
	}
}

func (s *Server) jobRoutes() []route {
	return []route{
		{name: "call", pattern: "POST " + queuePath + "/call", summary: "Publish the body as a job, and get its result. Each Roq-Header-NAME gives it a header",
			query: []string{"key", "group", "timeout"}, body: rawBytes, reply: rawBytes, handle: s.call},
		{name: "fetchJobs", pattern: "POST " + groupPath + "/jobs", summary: "Take jobs, by long poll", query: []string{"max", "wait"}, reply: jobsReply{},
			handle: withBody(s.fetchJobs)},
		{name: "ackJob", pattern: "POST " + groupPath + "/jobs/{job}/ack", summary: "End a job, with the body as its result", body: rawBytes,
			handle: s.answerJob(s.ackJob)},
		{name: "nackJob", pattern: "POST " + groupPath + "/jobs/{job}/nack", summary: "Fail a job's attempt", body: nackBody{}, handle: s.answerJob(withBody(nackJob))},
		{name: "extendJob", pattern: "POST " + groupPath + "/jobs/{job}/extend", summary: "Restart a job's ack timeout", handle: s.answerJob(withBody(extendJob))},
	}
}
