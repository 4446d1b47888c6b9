BEGIN TRANSACTION;
CREATE TABLE bursar_accounts (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (name)
);
INSERT INTO "bursar_accounts" VALUES(1,'gx_default');
CREATE TABLE bursar_allocations (
	id INTEGER NOT NULL, 
	account_id INTEGER NOT NULL, 
	starts_at BIGINT NOT NULL, 
	ends_at BIGINT NOT NULL, 
	amount BIGINT NOT NULL, 
	reserved BIGINT NOT NULL, 
	credit_limit BIGINT NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(account_id) REFERENCES bursar_accounts (id)
);
CREATE TABLE bursar_allowances (
	id INTEGER NOT NULL, 
	project TEXT, 
	account_id INTEGER, 
	credits BIGINT NOT NULL, 
	every TEXT, 
	starts_at BIGINT NOT NULL, 
	ends_at BIGINT NOT NULL, 
	created_at BIGINT NOT NULL, 
	actor TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	ended_at BIGINT, 
	due_at BIGINT, 
	PRIMARY KEY (id), 
	FOREIGN KEY(project) REFERENCES bursar_projects (name), 
	FOREIGN KEY(account_id) REFERENCES bursar_accounts (id)
);
CREATE TABLE "bursar_attempts" (
	"key" TEXT NOT NULL, 
	job_key TEXT NOT NULL, 
	number INTEGER NOT NULL, 
	state TEXT NOT NULL, 
	billing TEXT NOT NULL, 
	handler TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	directory TEXT NOT NULL, 
	unix_uid BIGINT NOT NULL, 
	version INTEGER NOT NULL, 
	galaxy_job_id BIGINT, 
	generation INTEGER NOT NULL, 
	tool TEXT NOT NULL, 
	destination TEXT NOT NULL, 
	request TEXT NOT NULL, 
	user_id BIGINT, 
	project TEXT NOT NULL, 
	machine TEXT NOT NULL, 
	native_spec TEXT NOT NULL, 
	reasons TEXT NOT NULL, 
	resources TEXT, 
	time_chosen_by_user BOOLEAN NOT NULL, 
	refusal_cause TEXT NOT NULL, 
	message TEXT NOT NULL, 
	seconds BIGINT NOT NULL, 
	price BIGINT NOT NULL, 
	budget BIGINT, 
	awaited_accounts TEXT NOT NULL, 
	partitions TEXT NOT NULL, 
	awaited_partitions TEXT NOT NULL, 
	admitted_at DOUBLE, 
	sent_at DOUBLE, 
	clusters TEXT NOT NULL, 
	submissions INTEGER NOT NULL, 
	lost_submissions INTEGER NOT NULL, 
	deadline_at DOUBLE, 
	external_id TEXT, 
	outcome TEXT, 
	restarts INTEGER NOT NULL, 
	usage_source TEXT, 
	runs TEXT, 
	ended_at DOUBLE, 
	cost BIGINT, 
	closed_at DOUBLE, most_price BIGINT DEFAULT '0' NOT NULL, held_seconds BIGINT DEFAULT '0' NOT NULL, sure_seconds BIGINT DEFAULT '0' NOT NULL, awaits_share BOOLEAN DEFAULT 0 NOT NULL, claimed_at DOUBLE, accounts TEXT DEFAULT '[]' NOT NULL, short_since DOUBLE, running_since DOUBLE, stopped_at DOUBLE, tool_family TEXT DEFAULT '' NOT NULL, runner TEXT DEFAULT '' NOT NULL, history_id BIGINT, history_encoded_id TEXT, history_created_at DOUBLE, invocation_id BIGINT, invocation_encoded_id TEXT, invocation_created_at DOUBLE, workflow_encoded_id TEXT, step TEXT, nodes TEXT DEFAULT '' NOT NULL, paid_nodes TEXT DEFAULT '' NOT NULL, cap_budget BIGINT, lacks TEXT DEFAULT 'hours' NOT NULL, tool_version TEXT DEFAULT '' NOT NULL, measured_by TEXT DEFAULT '' NOT NULL, too_small TEXT DEFAULT '' NOT NULL, input_bytes BIGINT, peak_mb BIGINT, cpu_seconds BIGINT, site_memory_mb BIGINT, site_seconds BIGINT, waived_seconds BIGINT, 
	PRIMARY KEY ("key")
);
CREATE TABLE bursar_bookings (
	"key" TEXT NOT NULL, 
	project TEXT NOT NULL, 
	user_id INTEGER NOT NULL, 
	machine TEXT NOT NULL, 
	state TEXT NOT NULL, 
	held_at BIGINT NOT NULL, 
	expires_at BIGINT, 
	settled_at BIGINT, 
	held_credits BIGINT NOT NULL, 
	charged_credits BIGINT NOT NULL, 
	refunded_credits BIGINT NOT NULL, 
	rates TEXT NOT NULL, 
	held_runs TEXT NOT NULL, 
	charged_runs TEXT, 
	corrected_runs TEXT, grown_seconds BIGINT, earlier_corrections TEXT, 
	PRIMARY KEY ("key")
);
CREATE TABLE bursar_caps (
	project TEXT NOT NULL, 
	user_id INTEGER NOT NULL, 
	credits BIGINT NOT NULL, 
	every TEXT, 
	fixed BOOLEAN NOT NULL, 
	PRIMARY KEY (project, user_id), 
	FOREIGN KEY(project) REFERENCES bursar_projects (name)
);
CREATE TABLE bursar_changes (
	id INTEGER NOT NULL, 
	at BIGINT NOT NULL, 
	action TEXT NOT NULL, 
	project TEXT, 
	user_id INTEGER, 
	account_id INTEGER, 
	actor TEXT NOT NULL, 
	reason TEXT NOT NULL, value_before TEXT, value_after TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "bursar_changes" VALUES(1,1798889957,'project added, open to all','gx_default',NULL,NULL,'operator','bursar init',NULL,'{"active": true, "open": true}');
CREATE TABLE bursar_custody (
	host TEXT, 
	moved_to TEXT, 
	backed_up_at BIGINT
);
INSERT INTO "bursar_custody" VALUES('portal',NULL,NULL);
CREATE TABLE bursar_daily_use (
	project TEXT NOT NULL, 
	user_id INTEGER NOT NULL, 
	day INTEGER NOT NULL, 
	credits BIGINT NOT NULL, 
	PRIMARY KEY (project, user_id, day)
);
CREATE TABLE bursar_draws (
	allowance_id INTEGER NOT NULL, 
	user_id INTEGER NOT NULL, 
	starts_at BIGINT NOT NULL, 
	credits BIGINT NOT NULL, 
	forfeited_credits BIGINT NOT NULL, 
	PRIMARY KEY (allowance_id, user_id, starts_at), 
	FOREIGN KEY(allowance_id) REFERENCES bursar_allowances (id)
);
CREATE TABLE bursar_gold_addresses (
	address TEXT NOT NULL, 
	user_id INTEGER NOT NULL, 
	PRIMARY KEY (address)
);
INSERT INTO "bursar_gold_addresses" VALUES('alice@example.org',2);
CREATE TABLE bursar_gold_bookings (
	"key" TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	project TEXT NOT NULL, 
	user_id INTEGER NOT NULL, 
	machine TEXT NOT NULL, 
	state TEXT, 
	held_at BIGINT NOT NULL, 
	held_credits BIGINT NOT NULL, 
	charged_credits BIGINT NOT NULL, 
	refunded_credits BIGINT NOT NULL, 
	held_runs TEXT NOT NULL, 
	charged_runs TEXT, 
	corrected_runs TEXT, 
	corrections INTEGER NOT NULL, 
	owed_runs TEXT, 
	refusal TEXT, grown_seconds BIGINT, 
	PRIMARY KEY ("key")
);
INSERT INTO "bursar_gold_bookings" VALUES('grown',5,'genomics',2,'hpc','held',1798889958,3600,0,0,'[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":null,"qos":null,"seconds":900}]',NULL,NULL,0,NULL,NULL,1800);
CREATE TABLE bursar_gold_imports (
	source TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	fingerprint TEXT NOT NULL, 
	PRIMARY KEY (source)
);
CREATE TABLE bursar_gold_namespace (
	prefix TEXT NOT NULL, 
	PRIMARY KEY (prefix)
);
INSERT INTO "bursar_gold_namespace" VALUES('bursar.a86d2c21.');
CREATE TABLE bursar_gold_steps (
	"key" TEXT NOT NULL, 
	token TEXT NOT NULL, 
	intent TEXT NOT NULL, 
	send_by DOUBLE NOT NULL, 
	patience_seconds DOUBLE, 
	missing_since DOUBLE, 
	PRIMARY KEY ("key")
);
INSERT INTO "bursar_gold_steps" VALUES('grown','72b142daa676029b','{"action": "growth", "changes": {"held_credits": 7200, "grown_seconds": 3600}, "marker": "", "price": 3600, "account_ids": [1], "operation": [], "actor": null}',1.7988899881990838051e+09,NULL,NULL);
CREATE TABLE bursar_grants (
	project TEXT NOT NULL, 
	user_id INTEGER NOT NULL, 
	account_id INTEGER NOT NULL, 
	allowed BOOLEAN NOT NULL, 
	PRIMARY KEY (project, user_id, account_id), 
	FOREIGN KEY(account_id) REFERENCES bursar_accounts (id)
);
INSERT INTO "bursar_grants" VALUES('gx_default',-2,1,1);
INSERT INTO "bursar_grants" VALUES('gx_default',-1,1,1);
CREATE TABLE bursar_group_rules (
	project TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	pattern TEXT NOT NULL, 
	manager BOOLEAN NOT NULL, 
	PRIMARY KEY (project, kind, pattern), 
	FOREIGN KEY(project) REFERENCES bursar_projects (name)
);
CREATE TABLE bursar_handlers (
	name TEXT NOT NULL, 
	alive_until DOUBLE NOT NULL, polled_at DOUBLE, watched_until DOUBLE, 
	PRIMARY KEY (name)
);
CREATE TABLE bursar_imported_accounts (
	id INTEGER NOT NULL, 
	galaxy_user_id BIGINT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	address TEXT, 
	galaxy_groups TEXT NOT NULL, 
	is_erased BOOLEAN NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE bursar_imported_jobs (
	galaxy_job_id BIGINT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	ended_at DOUBLE NOT NULL, 
	has_succeeded BOOLEAN NOT NULL, 
	tool TEXT NOT NULL, 
	tool_family TEXT NOT NULL, 
	tool_version TEXT NOT NULL, 
	destination TEXT NOT NULL, 
	measured_by TEXT NOT NULL, 
	input_bytes BIGINT, 
	cpus BIGINT, 
	asked_mb BIGINT, 
	asked_seconds BIGINT, 
	peak_mb BIGINT, 
	elapsed_seconds BIGINT, 
	cpu_seconds BIGINT, 
	account_id INTEGER, 
	native_spec TEXT DEFAULT '' NOT NULL, 
	free_because TEXT DEFAULT '' NOT NULL, 
	timed_by TEXT DEFAULT '' NOT NULL, 
	nodes BIGINT DEFAULT '1' NOT NULL, 
	gpus BIGINT DEFAULT '0' NOT NULL, 
	imported_at DOUBLE DEFAULT '0' NOT NULL, 
	PRIMARY KEY (galaxy_job_id, created_at)
);
CREATE TABLE bursar_installation (
	name TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "bursar_installation" VALUES('d2a4e670',1.79888995761132049555e+09);
CREATE TABLE bursar_journal (
	id INTEGER NOT NULL, 
	at BIGINT NOT NULL, 
	kind TEXT NOT NULL, 
	allocation_id INTEGER, 
	counterpart_id INTEGER, 
	amount BIGINT NOT NULL, 
	reserved BIGINT NOT NULL, 
	credit_limit BIGINT NOT NULL, 
	booking_key TEXT, 
	project TEXT, 
	user_id INTEGER, 
	actor TEXT, 
	reason TEXT, allowance_id INTEGER, 
	PRIMARY KEY (id), 
	FOREIGN KEY(allocation_id) REFERENCES bursar_allocations (id)
);
CREATE TABLE bursar_machines (
	account_id INTEGER NOT NULL, 
	machine TEXT NOT NULL, 
	allowed BOOLEAN NOT NULL, 
	PRIMARY KEY (account_id, machine), 
	FOREIGN KEY(account_id) REFERENCES bursar_accounts (id)
);
CREATE TABLE bursar_members (
	project TEXT NOT NULL, 
	user_id INTEGER NOT NULL, 
	manager BOOLEAN NOT NULL, galaxy_groups TEXT, role_by_groups TEXT, role_by_hand TEXT, 
	PRIMARY KEY (project, user_id), 
	FOREIGN KEY(project) REFERENCES bursar_projects (name)
);
CREATE TABLE bursar_operations (
	"key" TEXT NOT NULL, 
	request TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
CREATE TABLE bursar_projects (
	name TEXT NOT NULL, 
	description TEXT NOT NULL, 
	active BOOLEAN NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "bursar_projects" VALUES('gx_default','',1);
CREATE TABLE bursar_requests (
	id INTEGER NOT NULL, 
	kind TEXT NOT NULL, 
	user_id INTEGER NOT NULL, 
	project TEXT NOT NULL, 
	credits BIGINT, 
	ends_at BIGINT, 
	reason TEXT NOT NULL, 
	asked_at BIGINT NOT NULL, 
	state TEXT NOT NULL, 
	decided_at BIGINT, 
	decided_by TEXT, 
	answer TEXT NOT NULL, 
	granted_project TEXT, 
	granted_credits BIGINT, 
	granted_ends_at BIGINT, 
	is_untold BOOLEAN NOT NULL, 
	telling_until BIGINT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE bursar_schema_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT bursar_schema_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "bursar_schema_version" VALUES('0002');
CREATE TABLE bursar_tickets (
	ticket TEXT NOT NULL, 
	used_at BIGINT NOT NULL, 
	was_refused BOOLEAN NOT NULL, 
	PRIMARY KEY (ticket)
);
CREATE TABLE bursar_turns (
	task TEXT NOT NULL, 
	taken_at DOUBLE NOT NULL, 
	PRIMARY KEY (task)
);
CREATE TABLE bursar_users (
	id INTEGER NOT NULL, 
	email TEXT, 
	former_email TEXT, 
	galaxy_user_id BIGINT, 
	default_project TEXT, 
	active BOOLEAN NOT NULL, 
	chosen_project TEXT, galaxy_created_at DOUBLE, address_since DOUBLE DEFAULT '0' NOT NULL, verified BOOLEAN DEFAULT 0 NOT NULL, claimed_email TEXT, named_at DOUBLE, erased BOOLEAN DEFAULT 0 NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (email), 
	UNIQUE (galaxy_user_id)
);
INSERT INTO "bursar_users" VALUES(1,NULL,NULL,NULL,NULL,1,NULL,NULL,0.0,0,NULL,NULL,0);
INSERT INTO "bursar_users" VALUES(2,'alice@example.org',NULL,NULL,NULL,1,NULL,NULL,1.79888995803984665872e+09,0,NULL,NULL,0);
CREATE TABLE bursar_vouching (
	by_activation BOOLEAN NOT NULL, 
	by_provider BOOLEAN NOT NULL
);
CREATE TABLE bursar_waits (
	"key" TEXT NOT NULL, 
	awaited TEXT NOT NULL, 
	handler TEXT NOT NULL, 
	user_id BIGINT, 
	price BIGINT NOT NULL, 
	claimed_at DOUBLE, 
	PRIMARY KEY ("key", awaited)
);
CREATE TABLE bursar_warnings (
	user_id INTEGER NOT NULL, 
	project TEXT NOT NULL, 
	state TEXT NOT NULL, 
	PRIMARY KEY (user_id, project)
);
CREATE INDEX bursar_members_by_user ON bursar_members (user_id);
CREATE INDEX bursar_changes_by_project ON bursar_changes (project);
CREATE INDEX bursar_changes_by_user ON bursar_changes (user_id);
CREATE INDEX bursar_grants_by_account ON bursar_grants (account_id);
CREATE INDEX bursar_grants_by_user ON bursar_grants (user_id, account_id);
CREATE INDEX bursar_allocations_by_account ON bursar_allocations (account_id);
CREATE INDEX bursar_bookings_held ON bursar_bookings ("key") WHERE state = 'held';
CREATE INDEX bursar_journal_by_booking ON bursar_journal (booking_key);
CREATE INDEX bursar_journal_by_allocation ON bursar_journal (allocation_id, at) WHERE amount <> 0;
CREATE INDEX bursar_journal_by_project ON bursar_journal (project, at) WHERE amount <> 0;
CREATE INDEX bursar_journal_by_user ON bursar_journal (user_id, at) WHERE amount <> 0;
CREATE INDEX bursar_gold_addresses_by_user ON bursar_gold_addresses (user_id);
CREATE INDEX bursar_gold_bookings_by_state ON bursar_gold_bookings (state, "key");
CREATE INDEX bursar_users_by_claim ON bursar_users (claimed_email);
CREATE INDEX bursar_users_by_former_email ON bursar_users (former_email);
CREATE UNIQUE INDEX bursar_attempts_by_job ON bursar_attempts (job_key, number);
CREATE INDEX bursar_attempts_by_creation ON bursar_attempts (created_at);
CREATE INDEX bursar_attempts_by_turn ON bursar_attempts (user_id, project, admitted_at);
CREATE INDEX bursar_attempts_by_state ON bursar_attempts (state, handler);
CREATE INDEX bursar_attempts_by_user ON bursar_attempts (user_id, created_at);
CREATE INDEX bursar_attempts_by_closing ON bursar_attempts (closed_at);
CREATE INDEX bursar_attempts_by_holder ON bursar_attempts (user_id, state);
CREATE INDEX bursar_attempts_by_stop ON bursar_attempts (stopped_at) WHERE stopped_at IS NOT NULL;
CREATE INDEX bursar_waits_by_price ON bursar_waits (awaited, price);
CREATE INDEX bursar_waits_by_user ON bursar_waits (awaited, user_id, handler);
CREATE INDEX bursar_waits_by_claim ON bursar_waits (awaited, claimed_at) WHERE claimed_at IS NOT NULL;
CREATE INDEX bursar_attempts_by_history ON bursar_attempts (history_encoded_id) WHERE history_encoded_id IS NOT NULL;
CREATE INDEX bursar_attempts_by_invocation ON bursar_attempts (invocation_encoded_id) WHERE invocation_encoded_id IS NOT NULL;
CREATE INDEX bursar_attempts_by_own_history ON bursar_attempts (user_id, history_id, history_created_at, created_at) WHERE history_id IS NOT NULL;
CREATE INDEX bursar_attempts_by_own_invocation ON bursar_attempts (user_id, invocation_created_at, invocation_id) WHERE invocation_id IS NOT NULL;
CREATE INDEX bursar_journal_of_no_cost ON bursar_journal (project, at) WHERE amount = 0 AND kind IN ('charge', 'correction');
CREATE INDEX bursar_journal_of_repayments ON bursar_journal (allocation_id) WHERE kind = 'repayment';
CREATE INDEX bursar_bookings_held_by_payer ON bursar_bookings (project, user_id, held_credits) WHERE state = 'held';
CREATE INDEX bursar_journal_amendments ON bursar_journal (project, user_id, at) WHERE kind IN ('refund', 'correction');
CREATE INDEX bursar_members_by_groups ON bursar_members (project) WHERE galaxy_groups IS NOT NULL;
CREATE INDEX bursar_requests_by_user ON bursar_requests (user_id);
CREATE INDEX bursar_requests_by_state ON bursar_requests (state, project);
CREATE INDEX bursar_requests_by_news ON bursar_requests (is_untold);
CREATE INDEX bursar_tickets_by_time ON bursar_tickets (used_at);
CREATE INDEX bursar_changes_by_account ON bursar_changes (account_id);
CREATE INDEX bursar_allowances_by_account ON bursar_allowances (account_id, due_at);
CREATE INDEX bursar_allowances_by_project ON bursar_allowances (project, account_id);
CREATE INDEX bursar_draws_by_user ON bursar_draws (user_id);
CREATE INDEX bursar_attempts_by_tool ON bursar_attempts (tool_family, ended_at) WHERE (outcome = 'completed' OR too_small <> '');
CREATE INDEX bursar_imported_jobs_by_tool ON bursar_imported_jobs (tool_family, ended_at);
CREATE INDEX bursar_imported_jobs_by_account ON bursar_imported_jobs (account_id);
CREATE UNIQUE INDEX bursar_imported_accounts_by_identity ON bursar_imported_accounts (galaxy_user_id, created_at);
CREATE INDEX bursar_attempts_by_waiver ON bursar_attempts (ended_at) WHERE waived_seconds IS NOT NULL;
COMMIT;
