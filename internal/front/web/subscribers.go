package web

// This file has the routes that steer a queue's named subscribers.

func listSubscribers(c apiRequest) (any, error) { return list(c.Subscribers(c.ctx, c.name)) }

func rewindSubscriber(c apiRequest, body rewindBody) (any, error) {
	to, err := parseStartOrPosition("to", body.To)
	if err != nil {
		return nil, err
	}
	return rewound(c.RewindSubscriber(c.ctx, c.name, c.request.PathValue("subscriber"), to))
}

func removeSubscriber(c apiRequest) (any, error) {
	return nil, c.RemoveSubscriber(c.ctx, c.name, c.request.PathValue("subscriber"))
}
