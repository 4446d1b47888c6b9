BEGIN TRANSACTION;
CREATE TABLE bursar_accounts (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (name)
);
INSERT INTO "bursar_accounts" VALUES(1,'gx_default/user-2');
INSERT INTO "bursar_accounts" VALUES(2,'gx_default/user-3');
INSERT INTO "bursar_accounts" VALUES(3,'gx_default/user-4');
INSERT INTO "bursar_accounts" VALUES(4,'gx_default/user-5');
INSERT INTO "bursar_accounts" VALUES(5,'gx_default/user-6');
INSERT INTO "bursar_accounts" VALUES(6,'gx_default/user-7');
INSERT INTO "bursar_accounts" VALUES(7,'gx_default/user-8');
INSERT INTO "bursar_accounts" VALUES(8,'gx_default/user-9');
INSERT INTO "bursar_accounts" VALUES(9,'gx_default/user-10');
INSERT INTO "bursar_accounts" VALUES(10,'gx_default/user-11');
INSERT INTO "bursar_accounts" VALUES(11,'gx_default/user-12');
INSERT INTO "bursar_accounts" VALUES(12,'gx_default/user-13');
INSERT INTO "bursar_accounts" VALUES(13,'gx_default/user-14');
INSERT INTO "bursar_accounts" VALUES(14,'gx_default/user-15');
INSERT INTO "bursar_accounts" VALUES(15,'gx_default/user-16');
INSERT INTO "bursar_accounts" VALUES(16,'genomics');
INSERT INTO "bursar_accounts" VALUES(17,'proteomics');
INSERT INTO "bursar_accounts" VALUES(18,'life-sciences');
INSERT INTO "bursar_accounts" VALUES(19,'neuro-own');
INSERT INTO "bursar_accounts" VALUES(20,'course2024');
INSERT INTO "bursar_accounts" VALUES(21,'pilot');
INSERT INTO "bursar_accounts" VALUES(22,'gx_default');
INSERT INTO "bursar_accounts" VALUES(23,'imaging');
INSERT INTO "bursar_accounts" VALUES(24,'neuro');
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
INSERT INTO "bursar_allocations" VALUES(1,1,0,253402300800,-361491,0,0);
INSERT INTO "bursar_allocations" VALUES(2,2,0,253402300800,717960,0,0);
INSERT INTO "bursar_allocations" VALUES(3,3,0,253402300800,708786,0,0);
INSERT INTO "bursar_allocations" VALUES(4,4,0,253402300800,693679,0,0);
INSERT INTO "bursar_allocations" VALUES(5,5,0,253402300800,713677,0,0);
INSERT INTO "bursar_allocations" VALUES(6,6,0,253402300800,701600,0,0);
INSERT INTO "bursar_allocations" VALUES(7,7,0,253402300800,720000,0,0);
INSERT INTO "bursar_allocations" VALUES(8,8,0,253402300800,720000,17349,0);
INSERT INTO "bursar_allocations" VALUES(9,9,0,253402300800,707736,0,0);
INSERT INTO "bursar_allocations" VALUES(10,10,0,253402300800,720000,0,0);
INSERT INTO "bursar_allocations" VALUES(11,11,0,253402300800,716549,0,0);
INSERT INTO "bursar_allocations" VALUES(12,12,0,253402300800,684261,0,0);
INSERT INTO "bursar_allocations" VALUES(13,13,0,253402300800,720000,8675,0);
INSERT INTO "bursar_allocations" VALUES(14,14,0,253402300800,720000,0,0);
INSERT INTO "bursar_allocations" VALUES(15,15,0,253402300800,713561,0,0);
INSERT INTO "bursar_allocations" VALUES(16,16,0,253402300800,0,0,0);
INSERT INTO "bursar_allocations" VALUES(17,16,1704067200,1735689600,3098953,0,0);
INSERT INTO "bursar_allocations" VALUES(18,16,1735689600,2051222400,6956830,17349,0);
INSERT INTO "bursar_allocations" VALUES(19,16,2082758400,2114380800,1800000,0,0);
INSERT INTO "bursar_allocations" VALUES(20,17,0,253402300800,0,0,0);
INSERT INTO "bursar_allocations" VALUES(21,17,0,253402300800,88142,81193,2000000);
INSERT INTO "bursar_allocations" VALUES(22,17,1704067200,1735689600,249081,0,0);
INSERT INTO "bursar_allocations" VALUES(23,18,0,253402300800,4197456,345175,0);
INSERT INTO "bursar_allocations" VALUES(24,19,0,253402300800,0,0,0);
INSERT INTO "bursar_allocations" VALUES(25,19,0,2064268800,60790,60790,0);
INSERT INTO "bursar_allocations" VALUES(26,20,0,253402300800,1490554,0,0);
INSERT INTO "bursar_allocations" VALUES(27,21,0,253402300800,776869,0,0);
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
INSERT INTO "bursar_bookings" VALUES('gold:1:41005','genomics',5,'hpc','charged',1704980282,NULL,1704994254,0,134379,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":4,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":"premium","seconds":13942}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:2:41006','imaging',10,'hpc','charged',1705678682,NULL,1705679968,0,14164,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":8,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":1256}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:3:41043','imaging',11,'hpc','charged',1706668617,NULL,1706672066,0,9639,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":1,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":"premium","seconds":7200}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:4:41051','gx_default',5,'hpc','charged',1706690808,NULL,1706691261,0,596,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":1,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":423}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:5:41087','imaging',12,'hpc','charged',1707064617,NULL,1707071177,0,36813,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":"premium","seconds":6529}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:6:41114','imaging',9,'hpc','charged',1707482541,NULL,1707484165,0,30727,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":16,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":7200}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:7:41140','genomics',2,'hpc','charged',1708668407,NULL,1708681156,0,71715,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":"premium","seconds":12719}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:8:41162','neuro',13,'hpc','charged',1708910926,NULL,1708911047,0,110,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":1,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":91}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:9:41201','pilot-2',4,'hpc','charged',1710255690,NULL,1710258775,0,7361,7361,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":14400}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:10:41211','neuro',12,'hpc','charged',1710375499,NULL,1710377565,0,4906,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":2036}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:11:41250','genomics',5,'hpc','charged',1710756796,NULL,1710757374,0,660,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":1,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":548}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:12:41276','neuro',13,'hpc','charged',1710988518,NULL,1710989543,0,4795,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":4,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":3600}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:13:41307','genomics',4,'hpc','charged',1714187710,NULL,1714188642,0,2173,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":902}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:14:41336','imaging',9,'hpc','charged',1715241249,NULL,1715242094,0,2298,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":815}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:15:41360','gx_default',16,'hpc','charged',1717064345,NULL,1717066379,0,9658,3219,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":"premium","seconds":3600}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:16:41383','neuro',12,'hpc','charged',1717165904,NULL,1717167490,0,70187,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":16,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":"premium","seconds":1556}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:17:41403','pilot-2',3,'hpc','charged',1717416109,NULL,1717428276,0,34214,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":1,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":"premium","seconds":12136}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:18:41412','pilot-2',4,'hpc','charged',1717436660,NULL,1717437773,0,24426,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":8,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":"premium","seconds":1800}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:19:41449','course2024',16,'hpc','charged',1717779795,NULL,1717780070,0,9446,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":16,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":"premium","seconds":245}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:21:41492','genomics',6,'hpc','charged',1720351693,NULL,1720352254,0,5988,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":4,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":"premium","seconds":1800}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:22:41500','neuro',14,'hpc','charged',1720908520,NULL,1720908903,0,1990,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":4,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":353}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:23:41513','pilot-2',3,'hpc','charged',1721717298,NULL,1721724019,0,64491,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":8,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":6691}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:24:41530','gx_default',12,'hpc','charged',1723339196,NULL,1723341674,0,3451,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":1,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":3600}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:25:41551','gx_default',4,'hpc','charged',1724069142,NULL,1724071500,0,11214,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":"premium","seconds":2327}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:26:41562','genomics',5,'hpc','charged',1724412177,NULL,1724414830,0,14790,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":4,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":2623}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:27:41596','neuro',14,'hpc','charged',1725032914,NULL,1725046581,0,615127,615127,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":16,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":"premium","seconds":14400}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:28:41599','imaging',9,'hpc','charged',1725829895,NULL,1725835235,0,239519,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":16,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":"premium","seconds":5310}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:29:41608','neuro',13,'hpc','charged',1726569176,NULL,1726575794,0,7936,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":1,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":6587}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:30:41612','gx_default',3,'hpc','charged',1731257845,NULL,1731259568,0,2040,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":1,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":7200}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:31:41643','imaging',10,'hpc','charged',1731970458,NULL,1731971105,0,5947,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":8,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":617}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:32:41666','proteomics',7,'hpc','charged',1734235542,NULL,1734235898,0,919,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":326}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:34:41709','genomics',2,'hpc','charged',1734993953,NULL,1735002840,0,21342,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":8857}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:35:41730','imaging',9,'hpc','charged',1735030677,NULL,1735031467,0,14650,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":16,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":760}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:36:41766','neuro',13,'hpc','charged',1735071970,NULL,1735075336,0,4019,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":1,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":3600}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:37:41769','gx_default',10,'hpc','charged',1735362888,NULL,1735365093,0,12264,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":4,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":2175}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:38:41803','gx_default',13,'hpc','charged',1735806114,NULL,1735807282,0,2742,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":1138}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:39:41839','imaging',10,'hpc','charged',1735921247,NULL,1735935276,0,67464,22488,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":4,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":14400}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:40:41849','proteomics',8,'hpc','charged',1736599930,NULL,1736609936,0,48076,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":"premium","seconds":9976}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:41:41874','genomics',6,'hpc','charged',1738211208,NULL,1738212825,0,30592,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":16,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":1587}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:42:41885','genomics',6,'hpc','charged',1738752651,NULL,1738760492,0,88094,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":8,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":14400}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:43:41917','gx_default',7,'hpc','charged',1739025607,NULL,1739029133,0,8424,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":3496}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:44:41919','imaging',10,'hpc','charged',1739091105,NULL,1739091243,0,130,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":1,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":108}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:45:41919','imaging',10,'hpc','charged',1739091243,NULL,1739091243,0,130,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":1,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":108}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:46:41938','imaging',11,'hpc','charged',1739509829,NULL,1739521893,0,231977,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":16,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":14400}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:47:41976','genomics',6,'hpc','charged',1740131066,NULL,1740141527,0,25135,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":10431}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:48:42003','proteomics',7,'hpc','charged',1740823109,NULL,1740824151,0,19508,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":16,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":1012}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:49:42026','gx_default',7,'hpc','charged',1741666951,NULL,1741667589,0,1465,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":1,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":"premium","seconds":3600}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:50:42042','gx_default',13,'hpc','charged',1742237688,NULL,1742251412,0,32997,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":13694}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:51:42069','proteomics',7,'hpc','charged',1744090728,NULL,1744091985,0,11826,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":8,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":1227}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:52:42092','imaging',9,'hpc','charged',1744330616,NULL,1744331140,0,9523,9523,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":16,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":3600}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:53:42094','genomics',6,'hpc','charged',1744631067,NULL,1744631863,0,1846,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":766}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:54:42105','imaging',12,'hpc','charged',1744911688,NULL,1744911936,0,4202,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":16,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":218}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:55:42112','imaging',11,'hpc','charged',1745874079,NULL,1745879091,0,56181,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":8,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":7200}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:56:42136','genomics',2,'hpc','charged',1745981713,NULL,1745993916,0,34318,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":12173}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:57:42160','neuro',12,'hpc','charged',1746489442,NULL,1746491173,0,4795,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":1,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":"premium","seconds":1701}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:58:42186','proteomics',7,'hpc','charged',1746942713,NULL,1746949476,0,32448,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":4,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":7200}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:59:42212','gx_default',7,'hpc','charged',1747249405,NULL,1747252454,0,8511,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":3019}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:60:42224','genomics',4,'hpc','charged',1747641249,NULL,1747642647,0,13185,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":8,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":1368}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:61:42228','gx_default',6,'hpc','charged',1748297524,NULL,1748299797,0,6323,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":3600}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:62:42233','neuro',14,'hpc','charged',1748555998,NULL,1748556323,0,1663,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":"premium","seconds":295}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:63:42240','gx_default',5,'hpc','charged',1748614994,NULL,1748625700,0,25725,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":10676}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold:64:42265','gx_default',2,'hpc','charged',1748858400,NULL,1748858400,0,1181491,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":32,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":36000}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold-hold:63:42301','genomics',6,'hpc','held',1748858400,2051222400,NULL,17349,0,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":8,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":1800}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold-hold:64:42312','gx_default',9,'hpc','held',1748858401,2051222400,NULL,17349,0,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":1,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":14400}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold-hold:65:42344','imaging',11,'hpc','held',1748858401,2051222400,NULL,324772,0,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":16,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":14400}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold-hold:66:42378','neuro',13,'hpc','held',1748858401,2051222400,NULL,81193,0,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":4,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":"premium","seconds":7200}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold-hold:67:42379','proteomics',7,'hpc','held',1748858401,2051222400,NULL,81193,0,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":"premium","seconds":14400}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('gold-hold:68:42400','gx_default',14,'hpc','held',1748858401,2051222400,NULL,8675,0,0,'{"cpu":"1.0","memory_gb":"0.1024","gpu":"0","node":"0","partitions":{},"qos":{"premium":"2.0"},"destinations":{}}','[{"cpus":1,"gpus":0,"memory_mb":0,"nodes":1,"partition":"normal","qos":null,"seconds":7200}]',NULL,NULL,NULL,NULL);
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
INSERT INTO "bursar_changes" VALUES(1,1798889959,'project added','gx_default',NULL,NULL,'operator','imported from Gold',NULL,'{"active": true}');
INSERT INTO "bursar_changes" VALUES(2,1798889959,'project added','genomics',NULL,NULL,'operator','imported from Gold',NULL,'{"active": true}');
INSERT INTO "bursar_changes" VALUES(3,1798889959,'project added','imaging',NULL,NULL,'operator','imported from Gold',NULL,'{"active": true}');
INSERT INTO "bursar_changes" VALUES(4,1798889959,'project added','proteomics',NULL,NULL,'operator','imported from Gold',NULL,'{"active": true}');
INSERT INTO "bursar_changes" VALUES(5,1798889959,'project added','neuro',NULL,NULL,'operator','imported from Gold',NULL,'{"active": true}');
INSERT INTO "bursar_changes" VALUES(6,1798889959,'project added','course2024',NULL,NULL,'operator','imported from Gold',NULL,'{"active": false}');
INSERT INTO "bursar_changes" VALUES(7,1798889959,'member added','gx_default',3,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(8,1798889959,'member added','gx_default',4,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(9,1798889959,'member added','gx_default',2,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(10,1798889959,'member added','gx_default',5,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(11,1798889959,'member added','gx_default',6,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(12,1798889959,'member added','gx_default',7,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(13,1798889959,'member added','gx_default',8,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(14,1798889959,'member added','gx_default',9,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(15,1798889959,'member added','gx_default',10,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(16,1798889959,'member added','gx_default',11,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(17,1798889959,'member added','gx_default',12,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(18,1798889959,'member added','gx_default',13,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(19,1798889959,'member added','gx_default',14,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(20,1798889959,'member added','gx_default',15,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(21,1798889959,'member added','gx_default',16,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(22,1798889959,'member added','genomics',4,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(23,1798889959,'member added','genomics',2,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(24,1798889959,'member added','genomics',3,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(25,1798889959,'member added','genomics',6,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(26,1798889959,'member added','imaging',9,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(27,1798889959,'member added','proteomics',7,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(28,1798889959,'member added','proteomics',8,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(29,1798889959,'member added','proteomics',6,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(30,1798889959,'member added','proteomics',9,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(31,1798889959,'member added','imaging',11,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(32,1798889959,'member added','imaging',12,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(33,1798889959,'member added','neuro',14,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(34,1798889959,'member added','neuro',13,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(35,1798889959,'member added','neuro',12,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(36,1798889959,'member added','course2024',16,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(37,1798889959,'member added','course2024',14,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(38,1798889959,'member added','course2024',13,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(39,1798889959,'member added','course2024',15,NULL,'operator','imported from Gold','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(40,1798889959,'account imported',NULL,NULL,1,'operator','imported from Gold',NULL,'{"name": "gx_default/user-2"}');
INSERT INTO "bursar_changes" VALUES(41,1798889959,'account imported',NULL,NULL,2,'operator','imported from Gold',NULL,'{"name": "gx_default/user-3"}');
INSERT INTO "bursar_changes" VALUES(42,1798889959,'account imported',NULL,NULL,3,'operator','imported from Gold',NULL,'{"name": "gx_default/user-4"}');
INSERT INTO "bursar_changes" VALUES(43,1798889959,'account imported',NULL,NULL,4,'operator','imported from Gold',NULL,'{"name": "gx_default/user-5"}');
INSERT INTO "bursar_changes" VALUES(44,1798889959,'account imported',NULL,NULL,5,'operator','imported from Gold',NULL,'{"name": "gx_default/user-6"}');
INSERT INTO "bursar_changes" VALUES(45,1798889959,'account imported',NULL,NULL,6,'operator','imported from Gold',NULL,'{"name": "gx_default/user-7"}');
INSERT INTO "bursar_changes" VALUES(46,1798889959,'account imported',NULL,NULL,7,'operator','imported from Gold',NULL,'{"name": "gx_default/user-8"}');
INSERT INTO "bursar_changes" VALUES(47,1798889959,'account imported',NULL,NULL,8,'operator','imported from Gold',NULL,'{"name": "gx_default/user-9"}');
INSERT INTO "bursar_changes" VALUES(48,1798889959,'account imported',NULL,NULL,9,'operator','imported from Gold',NULL,'{"name": "gx_default/user-10"}');
INSERT INTO "bursar_changes" VALUES(49,1798889959,'account imported',NULL,NULL,10,'operator','imported from Gold',NULL,'{"name": "gx_default/user-11"}');
INSERT INTO "bursar_changes" VALUES(50,1798889959,'account imported',NULL,NULL,11,'operator','imported from Gold',NULL,'{"name": "gx_default/user-12"}');
INSERT INTO "bursar_changes" VALUES(51,1798889959,'account imported',NULL,NULL,12,'operator','imported from Gold',NULL,'{"name": "gx_default/user-13"}');
INSERT INTO "bursar_changes" VALUES(52,1798889959,'account imported',NULL,NULL,13,'operator','imported from Gold',NULL,'{"name": "gx_default/user-14"}');
INSERT INTO "bursar_changes" VALUES(53,1798889959,'account imported',NULL,NULL,14,'operator','imported from Gold',NULL,'{"name": "gx_default/user-15"}');
INSERT INTO "bursar_changes" VALUES(54,1798889959,'account imported',NULL,NULL,15,'operator','imported from Gold',NULL,'{"name": "gx_default/user-16"}');
INSERT INTO "bursar_changes" VALUES(55,1798889959,'account imported',NULL,NULL,16,'operator','imported from Gold',NULL,'{"name": "genomics"}');
INSERT INTO "bursar_changes" VALUES(56,1798889959,'account imported',NULL,NULL,17,'operator','imported from Gold',NULL,'{"name": "proteomics"}');
INSERT INTO "bursar_changes" VALUES(57,1798889959,'account imported',NULL,NULL,18,'operator','imported from Gold',NULL,'{"name": "life-sciences"}');
INSERT INTO "bursar_changes" VALUES(58,1798889959,'account imported',NULL,NULL,19,'operator','imported from Gold',NULL,'{"name": "neuro-own"}');
INSERT INTO "bursar_changes" VALUES(59,1798889959,'account imported',NULL,NULL,20,'operator','imported from Gold',NULL,'{"name": "course2024"}');
INSERT INTO "bursar_changes" VALUES(60,1798889959,'account imported',NULL,NULL,21,'operator','imported from Gold',NULL,'{"name": "pilot"}');
INSERT INTO "bursar_changes" VALUES(61,1798889959,'project added','pilot-2',NULL,NULL,'operator','imported from Gold',NULL,'{"active": false}');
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
INSERT INTO "bursar_daily_use" VALUES('course2024',16,19881,9446);
INSERT INTO "bursar_daily_use" VALUES('genomics',2,19776,71715);
INSERT INTO "bursar_daily_use" VALUES('genomics',2,20081,21342);
INSERT INTO "bursar_daily_use" VALUES('genomics',2,20208,34318);
INSERT INTO "bursar_daily_use" VALUES('genomics',4,19840,2173);
INSERT INTO "bursar_daily_use" VALUES('genomics',4,20227,13185);
INSERT INTO "bursar_daily_use" VALUES('genomics',5,19733,134379);
INSERT INTO "bursar_daily_use" VALUES('genomics',5,19800,660);
INSERT INTO "bursar_daily_use" VALUES('genomics',5,19958,14790);
INSERT INTO "bursar_daily_use" VALUES('genomics',6,19911,5988);
INSERT INTO "bursar_daily_use" VALUES('genomics',6,20118,30592);
INSERT INTO "bursar_daily_use" VALUES('genomics',6,20124,88094);
INSERT INTO "bursar_daily_use" VALUES('genomics',6,20140,25135);
INSERT INTO "bursar_daily_use" VALUES('genomics',6,20192,1846);
INSERT INTO "bursar_daily_use" VALUES('gx_default',2,20241,1181491);
INSERT INTO "bursar_daily_use" VALUES('gx_default',3,20037,2040);
INSERT INTO "bursar_daily_use" VALUES('gx_default',4,19954,11214);
INSERT INTO "bursar_daily_use" VALUES('gx_default',5,19753,596);
INSERT INTO "bursar_daily_use" VALUES('gx_default',5,20238,25725);
INSERT INTO "bursar_daily_use" VALUES('gx_default',6,20234,6323);
INSERT INTO "bursar_daily_use" VALUES('gx_default',7,20127,8424);
INSERT INTO "bursar_daily_use" VALUES('gx_default',7,20158,1465);
INSERT INTO "bursar_daily_use" VALUES('gx_default',7,20222,8511);
INSERT INTO "bursar_daily_use" VALUES('gx_default',10,20085,12264);
INSERT INTO "bursar_daily_use" VALUES('gx_default',12,19946,3451);
INSERT INTO "bursar_daily_use" VALUES('gx_default',13,20090,2742);
INSERT INTO "bursar_daily_use" VALUES('gx_default',13,20164,32997);
INSERT INTO "bursar_daily_use" VALUES('gx_default',16,19873,6439);
INSERT INTO "bursar_daily_use" VALUES('imaging',9,19762,30727);
INSERT INTO "bursar_daily_use" VALUES('imaging',9,19852,2298);
INSERT INTO "bursar_daily_use" VALUES('imaging',9,19974,239519);
INSERT INTO "bursar_daily_use" VALUES('imaging',9,20081,14650);
INSERT INTO "bursar_daily_use" VALUES('imaging',9,20189,0);
INSERT INTO "bursar_daily_use" VALUES('imaging',10,19741,14164);
INSERT INTO "bursar_daily_use" VALUES('imaging',10,20045,5947);
INSERT INTO "bursar_daily_use" VALUES('imaging',10,20091,44976);
INSERT INTO "bursar_daily_use" VALUES('imaging',10,20128,260);
INSERT INTO "bursar_daily_use" VALUES('imaging',11,19753,9639);
INSERT INTO "bursar_daily_use" VALUES('imaging',11,20133,231977);
INSERT INTO "bursar_daily_use" VALUES('imaging',11,20206,56181);
INSERT INTO "bursar_daily_use" VALUES('imaging',12,19757,36813);
INSERT INTO "bursar_daily_use" VALUES('imaging',12,20195,4202);
INSERT INTO "bursar_daily_use" VALUES('neuro',12,19796,4906);
INSERT INTO "bursar_daily_use" VALUES('neuro',12,19874,70187);
INSERT INTO "bursar_daily_use" VALUES('neuro',12,20214,4795);
INSERT INTO "bursar_daily_use" VALUES('neuro',13,19779,110);
INSERT INTO "bursar_daily_use" VALUES('neuro',13,19803,4795);
INSERT INTO "bursar_daily_use" VALUES('neuro',13,19983,7936);
INSERT INTO "bursar_daily_use" VALUES('neuro',13,20081,4019);
INSERT INTO "bursar_daily_use" VALUES('neuro',14,19917,1990);
INSERT INTO "bursar_daily_use" VALUES('neuro',14,19965,0);
INSERT INTO "bursar_daily_use" VALUES('neuro',14,20237,1663);
INSERT INTO "bursar_daily_use" VALUES('pilot-2',3,19877,34214);
INSERT INTO "bursar_daily_use" VALUES('pilot-2',3,19927,64491);
INSERT INTO "bursar_daily_use" VALUES('pilot-2',4,19794,0);
INSERT INTO "bursar_daily_use" VALUES('pilot-2',4,19877,24426);
INSERT INTO "bursar_daily_use" VALUES('proteomics',7,20072,919);
INSERT INTO "bursar_daily_use" VALUES('proteomics',7,20148,19508);
INSERT INTO "bursar_daily_use" VALUES('proteomics',7,20186,11826);
INSERT INTO "bursar_daily_use" VALUES('proteomics',7,20219,32448);
INSERT INTO "bursar_daily_use" VALUES('proteomics',8,20099,48076);
INSERT INTO "bursar_daily_use" VALUES('course2024',-1,19881,9446);
INSERT INTO "bursar_daily_use" VALUES('genomics',-1,19733,134379);
INSERT INTO "bursar_daily_use" VALUES('genomics',-1,19776,71715);
INSERT INTO "bursar_daily_use" VALUES('genomics',-1,19800,660);
INSERT INTO "bursar_daily_use" VALUES('genomics',-1,19840,2173);
INSERT INTO "bursar_daily_use" VALUES('genomics',-1,19911,5988);
INSERT INTO "bursar_daily_use" VALUES('genomics',-1,19958,14790);
INSERT INTO "bursar_daily_use" VALUES('genomics',-1,20081,21342);
INSERT INTO "bursar_daily_use" VALUES('genomics',-1,20118,30592);
INSERT INTO "bursar_daily_use" VALUES('genomics',-1,20124,88094);
INSERT INTO "bursar_daily_use" VALUES('genomics',-1,20140,25135);
INSERT INTO "bursar_daily_use" VALUES('genomics',-1,20192,1846);
INSERT INTO "bursar_daily_use" VALUES('genomics',-1,20208,34318);
INSERT INTO "bursar_daily_use" VALUES('genomics',-1,20227,13185);
INSERT INTO "bursar_daily_use" VALUES('gx_default',-1,19753,596);
INSERT INTO "bursar_daily_use" VALUES('gx_default',-1,19873,6439);
INSERT INTO "bursar_daily_use" VALUES('gx_default',-1,19946,3451);
INSERT INTO "bursar_daily_use" VALUES('gx_default',-1,19954,11214);
INSERT INTO "bursar_daily_use" VALUES('gx_default',-1,20037,2040);
INSERT INTO "bursar_daily_use" VALUES('gx_default',-1,20085,12264);
INSERT INTO "bursar_daily_use" VALUES('gx_default',-1,20090,2742);
INSERT INTO "bursar_daily_use" VALUES('gx_default',-1,20127,8424);
INSERT INTO "bursar_daily_use" VALUES('gx_default',-1,20158,1465);
INSERT INTO "bursar_daily_use" VALUES('gx_default',-1,20164,32997);
INSERT INTO "bursar_daily_use" VALUES('gx_default',-1,20222,8511);
INSERT INTO "bursar_daily_use" VALUES('gx_default',-1,20234,6323);
INSERT INTO "bursar_daily_use" VALUES('gx_default',-1,20238,25725);
INSERT INTO "bursar_daily_use" VALUES('gx_default',-1,20241,1181491);
INSERT INTO "bursar_daily_use" VALUES('imaging',-1,19741,14164);
INSERT INTO "bursar_daily_use" VALUES('imaging',-1,19753,9639);
INSERT INTO "bursar_daily_use" VALUES('imaging',-1,19757,36813);
INSERT INTO "bursar_daily_use" VALUES('imaging',-1,19762,30727);
INSERT INTO "bursar_daily_use" VALUES('imaging',-1,19852,2298);
INSERT INTO "bursar_daily_use" VALUES('imaging',-1,19974,239519);
INSERT INTO "bursar_daily_use" VALUES('imaging',-1,20045,5947);
INSERT INTO "bursar_daily_use" VALUES('imaging',-1,20081,14650);
INSERT INTO "bursar_daily_use" VALUES('imaging',-1,20091,44976);
INSERT INTO "bursar_daily_use" VALUES('imaging',-1,20128,260);
INSERT INTO "bursar_daily_use" VALUES('imaging',-1,20133,231977);
INSERT INTO "bursar_daily_use" VALUES('imaging',-1,20189,0);
INSERT INTO "bursar_daily_use" VALUES('imaging',-1,20195,4202);
INSERT INTO "bursar_daily_use" VALUES('imaging',-1,20206,56181);
INSERT INTO "bursar_daily_use" VALUES('neuro',-1,19779,110);
INSERT INTO "bursar_daily_use" VALUES('neuro',-1,19796,4906);
INSERT INTO "bursar_daily_use" VALUES('neuro',-1,19803,4795);
INSERT INTO "bursar_daily_use" VALUES('neuro',-1,19874,70187);
INSERT INTO "bursar_daily_use" VALUES('neuro',-1,19917,1990);
INSERT INTO "bursar_daily_use" VALUES('neuro',-1,19965,0);
INSERT INTO "bursar_daily_use" VALUES('neuro',-1,19983,7936);
INSERT INTO "bursar_daily_use" VALUES('neuro',-1,20081,4019);
INSERT INTO "bursar_daily_use" VALUES('neuro',-1,20214,4795);
INSERT INTO "bursar_daily_use" VALUES('neuro',-1,20237,1663);
INSERT INTO "bursar_daily_use" VALUES('pilot-2',-1,19794,0);
INSERT INTO "bursar_daily_use" VALUES('pilot-2',-1,19877,58640);
INSERT INTO "bursar_daily_use" VALUES('pilot-2',-1,19927,64491);
INSERT INTO "bursar_daily_use" VALUES('proteomics',-1,20072,919);
INSERT INTO "bursar_daily_use" VALUES('proteomics',-1,20099,48076);
INSERT INTO "bursar_daily_use" VALUES('proteomics',-1,20148,19508);
INSERT INTO "bursar_daily_use" VALUES('proteomics',-1,20186,11826);
INSERT INTO "bursar_daily_use" VALUES('proteomics',-1,20219,32448);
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
CREATE TABLE bursar_gold_imports (
	source TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	fingerprint TEXT NOT NULL, 
	PRIMARY KEY (source)
);
INSERT INTO "bursar_gold_imports" VALUES('gold',1798889959,'249646228f91c226853ccff8d52166eff422d05b1c54b9581a3ce9ba07cc733c');
CREATE TABLE bursar_gold_namespace (
	prefix TEXT NOT NULL, 
	PRIMARY KEY (prefix)
);
INSERT INTO "bursar_gold_namespace" VALUES('bursar.7384eb7d.');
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
INSERT INTO "bursar_grants" VALUES('gx_default',2,1,1);
INSERT INTO "bursar_grants" VALUES('gx_default',3,2,1);
INSERT INTO "bursar_grants" VALUES('gx_default',4,3,1);
INSERT INTO "bursar_grants" VALUES('gx_default',5,4,1);
INSERT INTO "bursar_grants" VALUES('gx_default',6,5,1);
INSERT INTO "bursar_grants" VALUES('gx_default',7,6,1);
INSERT INTO "bursar_grants" VALUES('gx_default',8,7,1);
INSERT INTO "bursar_grants" VALUES('gx_default',9,8,1);
INSERT INTO "bursar_grants" VALUES('gx_default',10,9,1);
INSERT INTO "bursar_grants" VALUES('gx_default',11,10,1);
INSERT INTO "bursar_grants" VALUES('gx_default',12,11,1);
INSERT INTO "bursar_grants" VALUES('gx_default',13,12,1);
INSERT INTO "bursar_grants" VALUES('gx_default',14,13,1);
INSERT INTO "bursar_grants" VALUES('gx_default',15,14,1);
INSERT INTO "bursar_grants" VALUES('gx_default',16,15,1);
INSERT INTO "bursar_grants" VALUES('genomics',-2,16,1);
INSERT INTO "bursar_grants" VALUES('proteomics',-2,17,1);
INSERT INTO "bursar_grants" VALUES('imaging',-2,18,1);
INSERT INTO "bursar_grants" VALUES('neuro',-2,18,1);
INSERT INTO "bursar_grants" VALUES('imaging',13,18,1);
INSERT INTO "bursar_grants" VALUES('imaging',14,18,1);
INSERT INTO "bursar_grants" VALUES('neuro',9,18,1);
INSERT INTO "bursar_grants" VALUES('neuro',11,18,1);
INSERT INTO "bursar_grants" VALUES('neuro',-2,19,1);
INSERT INTO "bursar_grants" VALUES('course2024',-2,20,1);
INSERT INTO "bursar_grants" VALUES('gx_default',-2,22,1);
INSERT INTO "bursar_grants" VALUES('imaging',-2,23,1);
INSERT INTO "bursar_grants" VALUES('neuro',-2,24,1);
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
INSERT INTO "bursar_installation" VALUES('6a404657',1.79888995950694441797e+09);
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
INSERT INTO "bursar_journal" VALUES(1,1704186003,'deposit',1,NULL,720000,0,0,NULL,NULL,NULL,'root','deposit in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(2,1704186003,'deposit',2,NULL,720000,0,0,NULL,NULL,NULL,'root','deposit in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(3,1704186003,'deposit',3,NULL,720000,0,0,NULL,NULL,NULL,'root','deposit in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(4,1704186004,'deposit',4,NULL,720000,0,0,NULL,NULL,NULL,'root','deposit in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(5,1704186004,'deposit',5,NULL,720000,0,0,NULL,NULL,NULL,'root','deposit in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(6,1704186005,'deposit',6,NULL,720000,0,0,NULL,NULL,NULL,'root','deposit in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(7,1704186005,'deposit',7,NULL,720000,0,0,NULL,NULL,NULL,'root','deposit in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(8,1704186005,'deposit',8,NULL,720000,0,0,NULL,NULL,NULL,'root','deposit in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(9,1704186006,'deposit',9,NULL,720000,0,0,NULL,NULL,NULL,'root','deposit in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(10,1704186006,'deposit',10,NULL,720000,0,0,NULL,NULL,NULL,'root','deposit in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(11,1704186007,'deposit',11,NULL,720000,0,0,NULL,NULL,NULL,'root','deposit in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(12,1704186007,'deposit',12,NULL,720000,0,0,NULL,NULL,NULL,'root','deposit in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(13,1704186008,'deposit',13,NULL,720000,0,0,NULL,NULL,NULL,'root','deposit in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(14,1704186008,'deposit',14,NULL,720000,0,0,NULL,NULL,NULL,'root','deposit in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(15,1704186009,'deposit',15,NULL,720000,0,0,NULL,NULL,NULL,'root','deposit in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(16,1704186010,'deposit',17,NULL,3600000,0,0,NULL,NULL,NULL,'root','deposit in Gold: 2024 grant',NULL);
INSERT INTO "bursar_journal" VALUES(17,1704186010,'deposit',18,NULL,7200000,0,0,NULL,NULL,NULL,'root','deposit in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(18,1704186010,'deposit',19,NULL,1800000,0,0,NULL,NULL,NULL,'root','deposit in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(19,1704186011,'deposit',21,NULL,200000,0,0,NULL,NULL,NULL,'root','deposit in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(20,1704186013,'deposit',23,NULL,5000000,0,0,NULL,NULL,NULL,'root','deposit in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(21,1704186014,'deposit',25,NULL,150000,0,0,NULL,NULL,NULL,'root','deposit in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(22,1704186014,'deposit',26,NULL,1500000,0,0,NULL,NULL,NULL,'root','deposit in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(23,1704186015,'deposit',27,NULL,900000,0,0,NULL,NULL,NULL,'root','deposit in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(24,1727776802,'withdrawal',17,NULL,-250000,0,0,NULL,NULL,NULL,'root','transfer in Gold: loan',NULL);
INSERT INTO "bursar_journal" VALUES(25,1727776802,'deposit',22,NULL,250000,0,0,NULL,NULL,NULL,'root','transfer in Gold: loan',NULL);
INSERT INTO "bursar_journal" VALUES(26,1738576803,'withdrawal',23,NULL,-100000,0,0,NULL,NULL,NULL,'root','transfer in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(27,1738576803,'deposit',1,NULL,100000,0,0,NULL,NULL,NULL,'root','transfer in Gold',NULL);
INSERT INTO "bursar_journal" VALUES(28,1740996004,'withdrawal',18,NULL,-50000,0,0,NULL,NULL,NULL,'root','withdraw in Gold: correction',NULL);
INSERT INTO "bursar_journal" VALUES(29,1704994254,'charge',17,NULL,-134379,0,0,'gold:1:41005','genomics',5,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(30,1705679968,'charge',23,NULL,-14164,0,0,'gold:2:41006','imaging',10,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(31,1706672066,'charge',23,NULL,-9639,0,0,'gold:3:41043','imaging',11,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(32,1706691261,'charge',4,NULL,-596,0,0,'gold:4:41051','gx_default',5,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(33,1707071177,'charge',23,NULL,-36813,0,0,'gold:5:41087','imaging',12,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(34,1707484165,'charge',23,NULL,-30727,0,0,'gold:6:41114','imaging',9,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(35,1708681156,'charge',17,NULL,-71715,0,0,'gold:7:41140','genomics',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(36,1708911047,'charge',25,NULL,-110,0,0,'gold:8:41162','neuro',13,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(37,1710258775,'charge',27,NULL,-7361,0,0,'gold:9:41201','pilot-2',4,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(38,1710262375,'refund',27,NULL,7361,0,0,'gold:9:41201','pilot-2',4,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(39,1710377565,'charge',25,NULL,-4906,0,0,'gold:10:41211','neuro',12,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(40,1710757374,'charge',17,NULL,-660,0,0,'gold:11:41250','genomics',5,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(41,1710989543,'charge',25,NULL,-4795,0,0,'gold:12:41276','neuro',13,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(42,1714188642,'charge',17,NULL,-2173,0,0,'gold:13:41307','genomics',4,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(43,1715242094,'charge',23,NULL,-2298,0,0,'gold:14:41336','imaging',9,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(44,1717066379,'charge',15,NULL,-9658,0,0,'gold:15:41360','gx_default',16,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(45,1717069979,'refund',15,NULL,3219,0,0,'gold:15:41360','gx_default',16,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(46,1717167490,'charge',25,NULL,-58996,0,0,'gold:16:41383','neuro',12,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(47,1717167490,'charge',23,NULL,-11191,0,0,'gold:16:41383','neuro',12,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(48,1717428276,'charge',27,NULL,-34214,0,0,'gold:17:41403','pilot-2',3,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(49,1717437773,'charge',27,NULL,-24426,0,0,'gold:18:41412','pilot-2',4,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(50,1717780070,'charge',26,NULL,-9446,0,0,'gold:19:41449','course2024',16,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(51,1720352254,'charge',17,NULL,-5988,0,0,'gold:21:41492','genomics',6,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(52,1720908903,'charge',25,NULL,-1990,0,0,'gold:22:41500','neuro',14,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(53,1721724019,'charge',27,NULL,-64491,0,0,'gold:23:41513','pilot-2',3,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(54,1723341674,'charge',11,NULL,-3451,0,0,'gold:24:41530','gx_default',12,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(55,1724071500,'charge',3,NULL,-11214,0,0,'gold:25:41551','gx_default',4,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(56,1724414830,'charge',17,NULL,-14790,0,0,'gold:26:41562','genomics',5,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(57,1725046581,'charge',23,NULL,-615127,0,0,'gold:27:41596','neuro',14,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(58,1725050181,'refund',23,NULL,615127,0,0,'gold:27:41596','neuro',14,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(59,1725835235,'charge',23,NULL,-239519,0,0,'gold:28:41599','imaging',9,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(60,1726575794,'charge',25,NULL,-7936,0,0,'gold:29:41608','neuro',13,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(61,1731259568,'charge',2,NULL,-2040,0,0,'gold:30:41612','gx_default',3,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(62,1731971105,'charge',23,NULL,-5947,0,0,'gold:31:41643','imaging',10,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(63,1734235898,'charge',22,NULL,-919,0,0,'gold:32:41666','proteomics',7,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(64,1735002840,'charge',17,NULL,-21342,0,0,'gold:34:41709','genomics',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(65,1735031467,'charge',23,NULL,-14650,0,0,'gold:35:41730','imaging',9,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(66,1735075336,'charge',25,NULL,-4019,0,0,'gold:36:41766','neuro',13,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(67,1735365093,'charge',9,NULL,-12264,0,0,'gold:37:41769','gx_default',10,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(68,1735807282,'charge',12,NULL,-2742,0,0,'gold:38:41803','gx_default',13,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(69,1735935276,'charge',23,NULL,-67464,0,0,'gold:39:41839','imaging',10,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(70,1735938876,'refund',23,NULL,22488,0,0,'gold:39:41839','imaging',10,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(71,1736609936,'charge',21,NULL,-48076,0,0,'gold:40:41849','proteomics',8,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(72,1738212825,'charge',18,NULL,-30592,0,0,'gold:41:41874','genomics',6,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(73,1738760492,'charge',18,NULL,-88094,0,0,'gold:42:41885','genomics',6,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(74,1739029133,'charge',6,NULL,-8424,0,0,'gold:43:41917','gx_default',7,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(75,1739091243,'charge',23,NULL,-130,0,0,'gold:44:41919','imaging',10,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(76,1739091243,'charge',23,NULL,-130,0,0,'gold:45:41919','imaging',10,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(77,1739521893,'charge',23,NULL,-231977,0,0,'gold:46:41938','imaging',11,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(78,1740141527,'charge',18,NULL,-25135,0,0,'gold:47:41976','genomics',6,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(79,1740824151,'charge',21,NULL,-19508,0,0,'gold:48:42003','proteomics',7,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(80,1741667589,'charge',6,NULL,-1465,0,0,'gold:49:42026','gx_default',7,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(81,1742251412,'charge',12,NULL,-32997,0,0,'gold:50:42042','gx_default',13,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(82,1744091985,'charge',21,NULL,-11826,0,0,'gold:51:42069','proteomics',7,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(83,1744331140,'charge',23,NULL,-9523,0,0,'gold:52:42092','imaging',9,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(84,1744334740,'refund',23,NULL,9523,0,0,'gold:52:42092','imaging',9,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(85,1744631863,'charge',18,NULL,-1846,0,0,'gold:53:42094','genomics',6,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(86,1744911936,'charge',23,NULL,-4202,0,0,'gold:54:42105','imaging',12,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(87,1745879091,'charge',23,NULL,-56181,0,0,'gold:55:42112','imaging',11,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(88,1745993916,'charge',18,NULL,-34318,0,0,'gold:56:42136','genomics',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(89,1746491173,'charge',25,NULL,-4795,0,0,'gold:57:42160','neuro',12,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(90,1746949476,'charge',21,NULL,-32448,0,0,'gold:58:42186','proteomics',7,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(91,1747252454,'charge',6,NULL,-8511,0,0,'gold:59:42212','gx_default',7,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(92,1747642647,'charge',18,NULL,-13185,0,0,'gold:60:42224','genomics',4,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(93,1748299797,'charge',5,NULL,-6323,0,0,'gold:61:42228','gx_default',6,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(94,1748556323,'charge',25,NULL,-1663,0,0,'gold:62:42233','neuro',14,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(95,1748625700,'charge',4,NULL,-25725,0,0,'gold:63:42240','gx_default',5,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(96,1748858400,'charge',1,NULL,-820000,0,0,'gold:64:42265','gx_default',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(97,1748858400,'charge',1,NULL,-361491,0,0,'gold:64:42265','gx_default',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(98,1748858400,'hold',18,NULL,0,17349,0,'gold-hold:63:42301','genomics',6,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(99,1748858401,'hold',8,NULL,0,17349,0,'gold-hold:64:42312','gx_default',9,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(100,1748858401,'hold',23,NULL,0,324772,0,'gold-hold:65:42344','imaging',11,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(101,1748858401,'hold',23,NULL,0,20403,0,'gold-hold:66:42378','neuro',13,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(102,1748858401,'hold',25,NULL,0,60790,0,'gold-hold:66:42378','neuro',13,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(103,1748858401,'hold',21,NULL,0,81193,0,'gold-hold:67:42379','proteomics',7,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(104,1748858401,'hold',13,NULL,0,8675,0,'gold-hold:68:42400','gx_default',14,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(105,1704186011,'credit_limit',21,NULL,0,0,2000000,NULL,NULL,NULL,'operator','brought forward from Gold',NULL);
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
INSERT INTO "bursar_members" VALUES('gx_default',3,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('gx_default',4,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('gx_default',2,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('gx_default',5,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('gx_default',6,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('gx_default',7,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('gx_default',8,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('gx_default',9,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('gx_default',10,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('gx_default',11,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('gx_default',12,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('gx_default',13,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('gx_default',14,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('gx_default',15,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('gx_default',16,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('genomics',4,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('genomics',2,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('genomics',3,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('genomics',6,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('imaging',9,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('proteomics',7,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('proteomics',8,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('proteomics',6,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('proteomics',9,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('imaging',11,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('imaging',12,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('neuro',14,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('neuro',13,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('neuro',12,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('course2024',16,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('course2024',14,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('course2024',13,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('course2024',15,0,NULL,NULL,NULL);
CREATE TABLE bursar_operations (
	"key" TEXT NOT NULL, 
	request TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "bursar_operations" VALUES('starter 2','imported');
INSERT INTO "bursar_operations" VALUES('starter 3','imported');
INSERT INTO "bursar_operations" VALUES('starter 4','imported');
INSERT INTO "bursar_operations" VALUES('starter 5','imported');
INSERT INTO "bursar_operations" VALUES('starter 6','imported');
INSERT INTO "bursar_operations" VALUES('starter 7','imported');
INSERT INTO "bursar_operations" VALUES('starter 8','imported');
INSERT INTO "bursar_operations" VALUES('starter 9','imported');
INSERT INTO "bursar_operations" VALUES('starter 10','imported');
INSERT INTO "bursar_operations" VALUES('starter 11','imported');
INSERT INTO "bursar_operations" VALUES('starter 12','imported');
INSERT INTO "bursar_operations" VALUES('starter 13','imported');
INSERT INTO "bursar_operations" VALUES('starter 14','imported');
INSERT INTO "bursar_operations" VALUES('starter 15','imported');
INSERT INTO "bursar_operations" VALUES('starter 16','imported');
CREATE TABLE bursar_projects (
	name TEXT NOT NULL, 
	description TEXT NOT NULL, 
	active BOOLEAN NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "bursar_projects" VALUES('gx_default','Personal quotas',1);
INSERT INTO "bursar_projects" VALUES('genomics','Genome assembly',1);
INSERT INTO "bursar_projects" VALUES('imaging','Microscopy',1);
INSERT INTO "bursar_projects" VALUES('proteomics','Mass spectrometry',1);
INSERT INTO "bursar_projects" VALUES('neuro','Brain atlas',1);
INSERT INTO "bursar_projects" VALUES('course2024','Spring course',0);
INSERT INTO "bursar_projects" VALUES('pilot-2','Deleted in Gold',0);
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
INSERT INTO "bursar_users" VALUES(2,'alice@example.org',NULL,NULL,'gx_default',1,NULL,NULL,1704186001.0,0,NULL,NULL,0);
INSERT INTO "bursar_users" VALUES(3,'bob@example.org',NULL,NULL,'gx_default',1,NULL,NULL,1704186001.0,0,NULL,NULL,0);
INSERT INTO "bursar_users" VALUES(4,'carol@example.org',NULL,NULL,'gx_default',1,NULL,NULL,1704186001.0,0,NULL,NULL,0);
INSERT INTO "bursar_users" VALUES(5,'dave@example.org',NULL,NULL,'gx_default',1,NULL,NULL,1704186001.0,0,NULL,NULL,0);
INSERT INTO "bursar_users" VALUES(6,'erin@example.org',NULL,NULL,'gx_default',1,NULL,NULL,1704186001.0,0,NULL,NULL,0);
INSERT INTO "bursar_users" VALUES(7,'frank@example.org',NULL,NULL,'gx_default',1,NULL,NULL,1704186001.0,0,NULL,NULL,0);
INSERT INTO "bursar_users" VALUES(8,'grace@example.org',NULL,NULL,'gx_default',1,NULL,NULL,1704186001.0,0,NULL,NULL,0);
INSERT INTO "bursar_users" VALUES(9,'heidi@example.org',NULL,NULL,'gx_default',1,NULL,NULL,1704186001.0,0,NULL,NULL,0);
INSERT INTO "bursar_users" VALUES(10,'ivan@example.org',NULL,NULL,'gx_default',1,NULL,NULL,1704186001.0,0,NULL,NULL,0);
INSERT INTO "bursar_users" VALUES(11,'judy@example.org',NULL,NULL,'gx_default',1,NULL,NULL,1704186001.0,0,NULL,NULL,0);
INSERT INTO "bursar_users" VALUES(12,'ken@example.org',NULL,NULL,'gx_default',1,NULL,NULL,1704186001.0,0,NULL,NULL,0);
INSERT INTO "bursar_users" VALUES(13,'lena.berg@example.org',NULL,NULL,'gx_default',1,NULL,NULL,1704186001.0,0,NULL,NULL,0);
INSERT INTO "bursar_users" VALUES(14,'mo+galaxy@example.org',NULL,NULL,'gx_default',1,NULL,NULL,1704186001.0,0,NULL,NULL,0);
INSERT INTO "bursar_users" VALUES(15,'nina@example.org',NULL,NULL,'gx_default',1,NULL,NULL,1704186001.0,0,NULL,NULL,0);
INSERT INTO "bursar_users" VALUES(16,'oscar@example.org',NULL,NULL,'gx_default',0,NULL,NULL,1704186001.0,0,NULL,NULL,0);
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
CREATE INDEX bursar_attempts_by_user ON bursar_attempts (user_id, created_at);
CREATE INDEX bursar_attempts_by_state ON bursar_attempts (state, handler);
CREATE INDEX bursar_attempts_by_turn ON bursar_attempts (user_id, project, admitted_at);
CREATE UNIQUE INDEX bursar_attempts_by_job ON bursar_attempts (job_key, number);
CREATE INDEX bursar_attempts_by_closing ON bursar_attempts (closed_at);
CREATE INDEX bursar_attempts_by_creation ON bursar_attempts (created_at);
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
