BEGIN TRANSACTION;
CREATE TABLE bursar_accounts (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (name)
);
INSERT INTO "bursar_accounts" VALUES(1,'alpha');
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
INSERT INTO "bursar_allocations" VALUES(1,1,0,253402300800,359596,18000,0);
CREATE TABLE bursar_attempts (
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
	hold_sent BOOLEAN NOT NULL, 
	awaited_accounts TEXT NOT NULL, 
	partitions TEXT NOT NULL, 
	awaited_partitions TEXT NOT NULL, 
	admitted_at DOUBLE, 
	sent_at DOUBLE, 
	clusters TEXT NOT NULL, 
	submissions INTEGER NOT NULL, 
	lost_submissions INTEGER NOT NULL, 
	deadline_at DOUBLE, 
	slurm_job_id TEXT, 
	outcome TEXT, 
	restarts INTEGER NOT NULL, 
	usage_source TEXT, 
	runs TEXT, 
	ended_at DOUBLE, 
	cost BIGINT, 
	closed_at DOUBLE, 
	PRIMARY KEY ("key")
);
INSERT INTO "bursar_attempts" VALUES('d50f63b3-1-1a2cb644360-1','d50f63b3-1-1a2cb644360',1,'settled','charged','handler0',1.7987086754299867153e+09,'/srv/galaxy/jobs/1',0,6,1,0,'','','{"native_spec":"--time=1:00:00 --mem=100 --ntasks=2","form":{"project":"alpha"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{}}',2,'alpha','cluster','--partition=normal --ntasks=2 --mem=100 --time=1:00:00','["project alpha, from the form","partition normal is the first that fits"]','{"cpus":2,"nodes":1,"memory_mb":100,"gpus":0,"partition":"normal","qos":null}',0,'','',3600,7200,360000,1,'[]','["normal"]','[]',1.79870867544438815116e+09,1.7987086754472432137e+09,'[]',1,0,NULL,'1','completed',0,'controller','[{"resources":{"cpus":2,"nodes":1,"memory_mb":100,"gpus":0,"partition":"normal","qos":"normal"},"seconds":2}]',1.79870867794034647942e+09,4,1.79870867794612026213e+09);
INSERT INTO "bursar_attempts" VALUES('d50f63b3-2-1a2cb644ddc-1','d50f63b3-2-1a2cb644ddc',1,'submitted','charged','handler0',1.79870867810941505431e+09,'/srv/galaxy/jobs/2',0,4,2,0,'','','{"native_spec":"--time=1:00:00 --mem=100","form":{"project":"alpha"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{}}',2,'alpha','cluster','--partition=normal --ntasks=1 --mem=100 --time=1:00:00','["project alpha, from the form","partition normal is the first that fits"]','{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":"normal","qos":null}',0,'','',3600,3600,359596,1,'[]','["normal"]','[]',1.79870867811600589755e+09,1.79870867811813330647e+09,'[]',1,0,NULL,'2',NULL,0,NULL,NULL,NULL,NULL,NULL);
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
	corrected_runs TEXT, 
	PRIMARY KEY ("key")
);
INSERT INTO "bursar_bookings" VALUES('d50f63b3-1-1a2cb644360-1','alpha',2,'cluster','charged',1798708675,NULL,1798708677,7200,4,0,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{}}','[{"cpus":2,"gpus":0,"memory_mb":100,"nodes":1,"partition":"normal","qos":null,"seconds":3600}]','[{"cpus":2,"gpus":0,"memory_mb":100,"nodes":1,"partition":"normal","qos":"normal","seconds":2}]',NULL);
INSERT INTO "bursar_bookings" VALUES('by-hand','alpha',2,'cluster','held',1798708677,NULL,NULL,14400,0,0,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{}}','[{"cpus":4,"gpus":0,"memory_mb":0,"nodes":1,"partition":null,"qos":null,"seconds":3600}]',NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('refunded','alpha',2,'cluster','charged',1798708678,NULL,1798708678,600,500,100,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{}}','[{"cpus":1,"gpus":0,"memory_mb":0,"nodes":1,"partition":null,"qos":null,"seconds":600}]','[{"cpus":1,"gpus":0,"memory_mb":0,"nodes":1,"partition":null,"qos":null,"seconds":500}]',NULL);
INSERT INTO "bursar_bookings" VALUES('d50f63b3-2-1a2cb644ddc-1','alpha',2,'cluster','held',1798708678,NULL,NULL,3600,0,0,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{}}','[{"cpus":1,"gpus":0,"memory_mb":100,"nodes":1,"partition":"normal","qos":null,"seconds":3600}]',NULL,NULL);
CREATE TABLE bursar_changes (
	id INTEGER NOT NULL, 
	at BIGINT NOT NULL, 
	action TEXT NOT NULL, 
	project TEXT, 
	user_id INTEGER, 
	account_id INTEGER, 
	actor TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "bursar_changes" VALUES(1,1798708675,'project added','alpha',NULL,NULL,'tests','');
INSERT INTO "bursar_changes" VALUES(2,1798708675,'member added','alpha',2,NULL,'tests','');
INSERT INTO "bursar_changes" VALUES(3,1798708675,'bound',NULL,2,NULL,'galaxy','');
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
INSERT INTO "bursar_daily_use" VALUES('alpha',-1,20818,404);
INSERT INTO "bursar_daily_use" VALUES('alpha',2,20818,404);
CREATE TABLE bursar_gold_addresses (
	address TEXT NOT NULL, 
	user_id INTEGER NOT NULL, 
	PRIMARY KEY (address)
);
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
	refusal TEXT, 
	PRIMARY KEY ("key")
);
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
INSERT INTO "bursar_gold_namespace" VALUES('bursar.f5fda863.');
CREATE TABLE bursar_gold_steps (
	"key" TEXT NOT NULL, 
	token TEXT NOT NULL, 
	intent TEXT NOT NULL, 
	send_by DOUBLE NOT NULL, 
	patience_seconds DOUBLE, 
	missing_since DOUBLE, 
	PRIMARY KEY ("key")
);
CREATE TABLE bursar_grants (
	project TEXT NOT NULL, 
	user_id INTEGER NOT NULL, 
	account_id INTEGER NOT NULL, 
	allowed BOOLEAN NOT NULL, 
	PRIMARY KEY (project, user_id, account_id), 
	FOREIGN KEY(account_id) REFERENCES bursar_accounts (id)
);
INSERT INTO "bursar_grants" VALUES('alpha',-2,1,1);
CREATE TABLE bursar_handlers (
	name TEXT NOT NULL, 
	alive_until DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE bursar_installation (
	name TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "bursar_installation" VALUES('d50f63b3',1.79870867539846706392e+09);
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
	reason TEXT, 
	PRIMARY KEY (id), 
	FOREIGN KEY(allocation_id) REFERENCES bursar_allocations (id)
);
INSERT INTO "bursar_journal" VALUES(1,1798708675,'deposit',1,NULL,360000,0,0,NULL,'alpha',NULL,'tests','');
INSERT INTO "bursar_journal" VALUES(2,1798708675,'hold',1,NULL,0,7200,0,'d50f63b3-1-1a2cb644360-1','alpha',2,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(3,1798708677,'charge',1,NULL,-4,-7200,0,'d50f63b3-1-1a2cb644360-1','alpha',2,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(4,1798708677,'hold',1,NULL,0,14400,0,'by-hand','alpha',2,'tests','');
INSERT INTO "bursar_journal" VALUES(5,1798708678,'hold',1,NULL,0,600,0,'refunded','alpha',2,'tests','');
INSERT INTO "bursar_journal" VALUES(6,1798708678,'charge',1,NULL,-500,-600,0,'refunded','alpha',2,'tests','');
INSERT INTO "bursar_journal" VALUES(7,1798708678,'refund',1,NULL,100,0,0,'refunded','alpha',2,'tests','');
INSERT INTO "bursar_journal" VALUES(8,1798708678,'hold',1,NULL,0,3600,0,'d50f63b3-2-1a2cb644ddc-1','alpha',2,NULL,NULL);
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
	manager BOOLEAN NOT NULL, 
	PRIMARY KEY (project, user_id), 
	FOREIGN KEY(project) REFERENCES bursar_projects (name)
);
INSERT INTO "bursar_members" VALUES('alpha',2,0);
CREATE TABLE bursar_operations (
	"key" TEXT NOT NULL, 
	request TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "bursar_operations" VALUES('manual:30baa3b9ebe34143','["refund", "refunded", 100]');
CREATE TABLE bursar_projects (
	name TEXT NOT NULL, 
	description TEXT NOT NULL, 
	active BOOLEAN NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "bursar_projects" VALUES('alpha','',1);
CREATE TABLE bursar_schema_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT bursar_schema_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "bursar_schema_version" VALUES('0001');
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
	chosen_project TEXT, 
	PRIMARY KEY (id), 
	UNIQUE (email), 
	UNIQUE (galaxy_user_id)
);
INSERT INTO "bursar_users" VALUES(1,NULL,NULL,NULL,NULL,1,NULL);
INSERT INTO "bursar_users" VALUES(2,'user1@example.org',NULL,1,NULL,1,NULL);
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
CREATE UNIQUE INDEX bursar_attempts_by_job ON bursar_attempts (job_key, number);
CREATE INDEX bursar_attempts_by_state ON bursar_attempts (state, handler);
CREATE INDEX bursar_attempts_by_creation ON bursar_attempts (created_at);
CREATE INDEX bursar_attempts_by_closing ON bursar_attempts (closed_at);
CREATE INDEX bursar_attempts_by_turn ON bursar_attempts (user_id, project, admitted_at);
CREATE INDEX bursar_attempts_by_user ON bursar_attempts (user_id, created_at);
CREATE INDEX bursar_gold_addresses_by_user ON bursar_gold_addresses (user_id);
CREATE INDEX bursar_gold_bookings_by_state ON bursar_gold_bookings (state, "key");
COMMIT;
