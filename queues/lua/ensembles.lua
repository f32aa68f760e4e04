-- What was last published of each ensemble, though none of its workers may be running.
return {published = call('HGETALL', NS .. 'ensembles')}
