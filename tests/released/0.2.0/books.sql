BEGIN TRANSACTION;
CREATE TABLE bursar_accounts (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (name)
);
INSERT INTO "bursar_accounts" VALUES(1,'gx_default');
INSERT INTO "bursar_accounts" VALUES(2,'alpha');
INSERT INTO "bursar_accounts" VALUES(3,'course');
INSERT INTO "bursar_accounts" VALUES(4,'lab');
INSERT INTO "bursar_accounts" VALUES(5,'poor');
INSERT INTO "bursar_accounts" VALUES(6,'dry');
INSERT INTO "bursar_accounts" VALUES(7,'faculty');
INSERT INTO "bursar_accounts" VALUES(8,'course/user-4');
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
INSERT INTO "bursar_allocations" VALUES(1,2,0,253402300800,363569,5076,0);
INSERT INTO "bursar_allocations" VALUES(2,4,1798761600,1801440000,72000,0,0);
INSERT INTO "bursar_allocations" VALUES(3,5,0,253402300800,4320,3600,0);
INSERT INTO "bursar_allocations" VALUES(4,6,0,253402300800,1,0,0);
INSERT INTO "bursar_allocations" VALUES(5,8,0,253402300800,17999,0,0);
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
INSERT INTO "bursar_allowances" VALUES(1,'course',NULL,18000,NULL,0,253402300800,1798889922,'operator','',NULL,NULL);
INSERT INTO "bursar_allowances" VALUES(2,'lab',4,72000,'month',0,253402300800,1798889923,'operator','',NULL,1801440000);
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
INSERT INTO "bursar_attempts" VALUES('00ff5d04-1-1a2d631e881-1','00ff5d04-1-1a2d631e881',1,'settled','charged','main/slurm',1.79888992482393336291e+09,'/srv/galaxy/jobs/1',0,7,1,0,'settled','slurm','{"native_spec":"--time=1:00:00 --mem=100","form":{"project":"alpha"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"settled","whole_hold":null,"destination":"slurm","runner":"","size":null,"schedd":null,"keeps_size":"","keeps_memory":"","learned":null,"rerun_project":null,"as_real_user":false,"rejected_in":[]}',2,'alpha','cluster','--ntasks=1 --mem=100 --time=1:00:00','["project alpha, from the form"]','{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":null,"qos":null,"destination":null}',0,'','',3600,41,360000,'[]','[]','[]',1.79888992493728351595e+09,1.79888992495498418805e+09,'[]',1,0,NULL,'1','completed',0,'controller','[{"resources":{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":"normal","qos":"normal","destination":null},"seconds":4}]',1.79888993004711270334e+09,4,1.7988899300776040554e+09,3600,41,0,0,NULL,'[2]',NULL,NULL,NULL,'settled','',1,'f2db41e1fa331b3e',1.79888992473685169213e+09,2,'f597429621d6eb2b',1.79888992473685169213e+09,'1cd8e2f6b131e891','3.2','node1','node1',NULL,'hours','','sacct','',NULL,7,1,NULL,NULL,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-2-1a2d631e98e-1','00ff5d04-2-1a2d631e98e',1,'settled','charged','main/slurm',1.79888992506176400186e+09,'/srv/galaxy/jobs/2',0,7,2,0,'of_a_student','slurm','{"native_spec":"--time=1:00:00 --mem=100","form":{"project":"course"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"of_a_student","whole_hold":null,"destination":"slurm","runner":"","size":null,"schedd":null,"keeps_size":"","keeps_memory":"","learned":null,"rerun_project":null,"as_real_user":false,"rejected_in":[]}',4,'course','cluster','--ntasks=1 --mem=100 --time=1:00:00','["project course, from the form"]','{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":null,"qos":null,"destination":null}',0,'','',3600,41,18000,'[]','[]','[]',1.79888992513910722734e+09,1.79888992514642286294e+09,'[]',1,0,NULL,'2','completed',0,'controller','[{"resources":{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":"normal","qos":"normal","destination":null},"seconds":1}]',1.79888992683030462266e+09,1,1.79888992685997605325e+09,3600,41,0,0,NULL,'[8]',NULL,NULL,NULL,'of_a_student','',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'node1','node1',NULL,'hours','','','',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-3-1a2d631ea35-1','00ff5d04-3-1a2d631ea35',1,'settled','free','main/slurm',1.79888992517628669735e+09,'/srv/galaxy/jobs/3',0,5,3,0,'free','slurm','{"native_spec":"--time=1:00:00 --mem=100","form":{"project":"alpha"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":true,"free_because":"housekeeping","tool":"free","whole_hold":null,"destination":"slurm","runner":"","size":null,"schedd":null,"keeps_size":"","keeps_memory":"","learned":null,"rerun_project":null,"as_real_user":false,"rejected_in":[]}',2,'','cluster','--ntasks=1 --mem=100 --time=1:00:00','["uploads and Galaxy''s housekeeping are free, and take nothing from a form"]','{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":null,"qos":null,"destination":null}',0,'','',3600,0,NULL,'[]','[]','[]',1.79888992519166970255e+09,1.79888992521350288386e+09,'[]',1,0,NULL,'3','completed',0,'controller','[{"resources":{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":"normal","qos":"normal","destination":null},"seconds":0}]',1.79888992595023703572e+09,0,1.79888992596080398564e+09,0,0,0,0,NULL,'[]',NULL,NULL,NULL,'free','',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'node1','node1',NULL,'hours','','','',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-4-1a2d631ea92-1','00ff5d04-4-1a2d631ea92',1,'settled','observed','main/slurm',1.79888992526716780663e+09,'/srv/galaxy/jobs/4',0,5,4,0,'observed','slurm','{"native_spec":"--time=1:00:00 --mem=100","form":{"project":"alpha"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"observed","whole_hold":null,"destination":"slurm","runner":"","size":null,"schedd":null,"keeps_size":"","keeps_memory":"","learned":null,"rerun_project":null,"as_real_user":false,"rejected_in":[]}',2,'alpha','cluster','--ntasks=1 --mem=100 --time=1:00:00','["project alpha, from the form"]','{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":null,"qos":null,"destination":null}',0,'','',3600,10,360000,'[]','[]','[]',1.79888992528320980075e+09,1.79888992529242706299e+09,'[]',1,0,NULL,'4','completed',0,'controller','[{"resources":{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":"normal","qos":"normal","destination":null},"seconds":1}]',1.7988899268305249214e+09,1,1.79888992686329698567e+09,3600,10,0,0,NULL,'[]',NULL,NULL,NULL,'observed','',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'node1','node1',NULL,'hours','','','',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-5-1a2d631eaf9-1','00ff5d04-5-1a2d631eaf9',1,'released','charged','main/slurm',1.79888992538701748846e+09,'/srv/galaxy/jobs/5',0,2,5,0,'refused','slurm','{"native_spec":"--time=1:00:00 --mem=100","form":{"project":"course"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"refused","whole_hold":null,"destination":"slurm","runner":"","size":null,"schedd":null,"keeps_size":"","keeps_memory":"","learned":null,"rerun_project":null,"as_real_user":false,"rejected_in":[]}',3,'course','cluster','--ntasks=1 --mem=100 --time=1:00:00','["project course, from the form"]','{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":null,"qos":null,"destination":null}',0,'not_a_member','Choose one of your projects on the form or under Compute hours, or ask this one''s manager to add you. This job was to be paid from project ''course'', but you are not a member of it.',3600,0,NULL,'[]','[]','[]',NULL,NULL,'[]',0,0,NULL,NULL,'refused',0,'not_run','[]',1.79888992540988159173e+09,0,1.79888992567652726169e+09,0,0,0,0,NULL,'[]',NULL,NULL,NULL,'refused','',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'','',NULL,'hours','','','',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-6-1a2d631eb26-1','00ff5d04-6-1a2d631eb26',1,'released','charged','main/slurm',1.79888992541430521015e+09,'/srv/galaxy/jobs/6',0,8,6,0,'bwa','slurm','{"native_spec":"--ntasks=4 --mem=8000 --time=10:00:00","form":{"project":"alpha"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"bwa","whole_hold":null,"destination":"slurm","runner":"","size":null,"schedd":null,"keeps_size":"","keeps_memory":"","learned":{"memory_mb":669,"seconds":720,"reasons":["The memory is 669 MB instead of the site''s 8,000, going by 20 similar runs of this tool.","The time limit is 12 minutes instead of the site''s 600, going by 20 similar runs of this tool."]},"rerun_project":null,"as_real_user":false,"rejected_in":[]}',2,'alpha','cluster','--ntasks=4 --mem=669 --time=0:12:00','["project alpha, from the form","the memory is 669 MB instead of the site''s 8,000, going by 20 similar runs of this tool","the time limit is 12 minutes instead of the site''s 600, going by 20 similar runs of this tool"]','{"cpus":4,"nodes":1,"memory_mb":669,"gpus":0,"partition":null,"qos":null,"destination":null}',0,'','',720,300,360000,'[]','[]','[]',1.79888992546986293792e+09,1.79888992550264120101e+09,'[]',1,0,NULL,'5','failed',0,'controller','[]',1.79888992711523675914e+09,0,1.79888992721548509595e+09,2880,75,0,0,NULL,'[2]',NULL,NULL,NULL,'bwa','',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'node1','node1',NULL,'hours','1.0','','',1048576,NULL,NULL,8000,36000,1);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-6-1a2d631eb26-2','00ff5d04-6-1a2d631eb26',2,'settled','charged','main/slurm',1.79888992541430521015e+09,'/srv/galaxy/jobs/6',0,6,6,1,'bwa','slurm','{"native_spec":"--ntasks=4 --mem=8000 --time=10:00:00","form":{"project":"alpha"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"bwa","whole_hold":null,"destination":"slurm","runner":"","size":null,"schedd":null,"keeps_size":"","keeps_memory":"","learned":{"memory_mb":null,"seconds":null,"reasons":[]},"rerun_project":"alpha","as_real_user":false,"rejected_in":[]}',2,'alpha','cluster','--ntasks=4 --mem=8000 --time=10:00:00','["project alpha, from its first run","its size is not learned, as it runs again after a failure at a smaller size"]','{"cpus":4,"nodes":1,"memory_mb":8000,"gpus":0,"partition":null,"qos":null,"destination":null}',0,'','',36000,300,359996,'[]','[]','[]',1.79888993015995812419e+09,1.79888993132692718507e+09,'[]',1,0,NULL,'14','failed',0,'controller','[{"resources":{"cpus":4,"nodes":1,"memory_mb":8000,"gpus":0,"partition":"normal","qos":"normal","destination":null},"seconds":1}]',1.79888993305906057362e+09,4,1.79888993317824530601e+09,144000,75,0,0,NULL,'[2]',NULL,NULL,NULL,'bwa','',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'node1','node1',NULL,'hours','1.0','','',1048576,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-7-1a2d631fe49-1','00ff5d04-7-1a2d631fe49',1,'submitted','charged','main/slurm',1.79888993031469655034e+09,'/srv/galaxy/jobs/7',0,4,7,0,'bwa','slurm','{"native_spec":"--ntasks=4 --mem=8000 --time=10:00:00","form":{"project":"alpha"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"bwa","whole_hold":null,"destination":"slurm","runner":"","size":null,"schedd":null,"keeps_size":"","keeps_memory":"","learned":{"memory_mb":1379,"seconds":720,"reasons":["The memory is 1,379 MB instead of the site''s 8,000, going by 20 similar runs of this tool.","The time limit is 12 minutes instead of the site''s 600, going by 20 similar runs of this tool."]},"rerun_project":null,"as_real_user":false,"rejected_in":[]}',2,'alpha','cluster','--ntasks=4 --mem=1379 --time=0:12:00','["project alpha, from the form","the memory is 1,379 MB instead of the site''s 8,000, going by 20 similar runs of this tool","the time limit is 12 minutes instead of the site''s 600, going by 20 similar runs of this tool"]','{"cpus":4,"nodes":1,"memory_mb":1379,"gpus":0,"partition":null,"qos":null,"destination":null}',0,'','',720,300,359997,'[]','[]','[]',1.79888993036034917829e+09,1.79888993036836123467e+09,'[]',1,0,NULL,'6',NULL,0,NULL,NULL,NULL,NULL,NULL,2880,75,0,0,NULL,'[2]',NULL,NULL,NULL,'bwa','',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'','',NULL,'hours','1.0','','',1048576,NULL,NULL,8000,36000,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-8-1a2d631feb5-1','00ff5d04-8-1a2d631feb5',1,'submitted','charged','main/slurm',1798889930.42447,'/srv/galaxy/jobs/8',0,5,8,0,'grown','slurm','{"native_spec":"--time=1:00:00 --mem=100","form":{"project":"alpha"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"grown","whole_hold":null,"destination":"slurm","runner":"","size":null,"schedd":null,"keeps_size":"","keeps_memory":"","learned":null,"rerun_project":null,"as_real_user":false,"rejected_in":[]}',2,'alpha','cluster','--ntasks=1 --mem=100 --time=1:00:00','["project alpha, from the form"]','{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":null,"qos":null,"destination":null}',0,'','',3600,41,359997,'[]','[]','[]',1.79888993048093628881e+09,1.79888993048637104029e+09,'[]',1,0,NULL,'7',NULL,0,NULL,NULL,NULL,NULL,NULL,3600,41,0,0,NULL,'[2]',NULL,NULL,NULL,'grown','',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'','',NULL,'hours','','','',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-9-1a2d631ff23-1','00ff5d04-9-1a2d631ff23',1,'settled','charged','main/slurm',1.79888993053228545188e+09,'/srv/galaxy/jobs/9',0,8,9,0,'stopped','slurm','{"native_spec":"--time=1:00:00 --mem=100","form":{"project":"dry"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"stopped","whole_hold":null,"destination":"slurm","runner":"","size":null,"schedd":null,"keeps_size":"","keeps_memory":"","learned":null,"rerun_project":null,"as_real_user":false,"rejected_in":[]}',2,'dry','cluster','--ntasks=1 --mem=100 --time=1:00:00','["project dry, from the form"]','{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":null,"qos":null,"destination":null}',0,'','Ask for more hours for project ''dry'', or choose another, and run this job again. It was stopped because the project had run out of hours, and pays for the time that it ran.',3600,12,12,'[]','[]','[]',1.79888993057698464393e+09,1.79888993058411574368e+09,'[]',1,0,NULL,'8','out_of_funds',0,'controller','[{"resources":{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":"normal","qos":"normal","destination":null},"seconds":11}]',1.79888994215605258937e+09,11,1.79888994219360589979e+09,3600,12,0,0,NULL,'[6]',1.79888993125996875764e+09,1.79888993025996899604e+09,1.79888994151248598095e+09,'stopped','',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'node1','node1',NULL,'hours','','','',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-10-1a2d631ff87-1','00ff5d04-10-1a2d631ff87',1,'submitted','charged','main/slurm',1.79888993063190102579e+09,'/srv/galaxy/jobs/10',0,5,10,0,'spooled','slurm','{"native_spec":"--time=1:00:00 --mem=100","form":{"project":"alpha"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"spooled","whole_hold":null,"destination":"slurm","runner":"","size":null,"schedd":null,"keeps_size":"","keeps_memory":"","learned":null,"rerun_project":null,"as_real_user":false,"rejected_in":[]}',2,'alpha','cluster','--ntasks=1 --mem=100 --time=1:00:00','["project alpha, from the form"]','{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":null,"qos":null,"destination":null}',0,'','',3600,41,359997,'[]','[]','[]',1.79888993066257596017e+09,1.7988899306746780872e+09,'[]',1,0,NULL,'9',NULL,0,NULL,NULL,NULL,NULL,NULL,3600,41,0,0,NULL,'[2]',NULL,NULL,NULL,'spooled','',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'','',NULL,'hours','','','',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-11-1a2d631ffd7-1','00ff5d04-11-1a2d631ffd7',1,'ended','charged','main/slurm',1.79888993071228790289e+09,'/srv/galaxy/jobs/11',0,6,11,0,'ended','slurm','{"native_spec":"--time=1:00:00 --mem=100","form":{"project":"alpha"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"ended","whole_hold":null,"destination":"slurm","runner":"","size":null,"schedd":null,"keeps_size":"","keeps_memory":"","learned":null,"rerun_project":null,"as_real_user":false,"rejected_in":[]}',2,'alpha','cluster','--ntasks=1 --mem=100 --time=1:00:00','["project alpha, from the form"]','{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":null,"qos":null,"destination":null}',0,'','',3600,41,359997,'[]','[]','[]',1.79888993075422310829e+09,1.7988899307602767944e+09,'[]',1,0,NULL,'10','completed',0,'controller','[{"resources":{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":"normal","qos":"normal","destination":null},"seconds":15}]',1.79888994714359235762e+09,NULL,NULL,3600,41,0,0,NULL,'[2]',NULL,NULL,NULL,'ended','',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'node1','node1',NULL,'hours','','','',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-12-1a2d632003b-1','00ff5d04-12-1a2d632003b',1,'missing','charged','main/slurm',1.79888993081135344512e+09,'/srv/galaxy/jobs/12',0,6,12,0,'missing','slurm','{"native_spec":"--time=1:00:00 --mem=100","form":{"project":"alpha"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"missing","whole_hold":null,"destination":"slurm","runner":"","size":null,"schedd":null,"keeps_size":"","keeps_memory":"","learned":null,"rerun_project":null,"as_real_user":false,"rejected_in":[]}',2,'alpha','cluster','--ntasks=1 --mem=100 --time=1:00:00','["project alpha, from the form"]','{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":null,"qos":null,"destination":null}',0,'','',3600,41,359997,'[]','[]','[]',1.79888993085996127131e+09,1.79888993087747788425e+09,'[]',1,0,1.79889054716259503361e+09,'11',NULL,0,NULL,NULL,NULL,NULL,NULL,3600,41,0,0,NULL,'[2]',NULL,NULL,NULL,'missing','',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'','',NULL,'hours','','','',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-13-1a2d63200ab-1','00ff5d04-13-1a2d63200ab',1,'measuring','charged','main/slurm',1.79888993092370772365e+09,'/srv/galaxy/jobs/13',0,6,13,0,'measuring','slurm','{"native_spec":"--time=1:00:00 --mem=100","form":{"project":"alpha"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"measuring","whole_hold":null,"destination":"slurm","runner":"","size":null,"schedd":null,"keeps_size":"","keeps_memory":"","learned":null,"rerun_project":null,"as_real_user":false,"rejected_in":[]}',2,'alpha','cluster','--ntasks=1 --mem=100 --time=1:00:00','["project alpha, from the form"]','{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":null,"qos":null,"destination":null}',0,'','',3600,41,359997,'[]','[]','[]',1.79888993096075534817e+09,1798889930.965,'[]',1,0,1.79889054718008923531e+09,'12','completed',0,NULL,NULL,1.79888994718009448056e+09,NULL,NULL,3600,41,0,0,NULL,'[2]',NULL,NULL,NULL,'measuring','',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'','',NULL,'hours','','','',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-14-1a2d6320100-1','00ff5d04-14-1a2d6320100',1,'unresolved','charged','main/slurm',1.79888993100894403458e+09,'/srv/galaxy/jobs/14',0,7,14,0,'unresolved','slurm','{"native_spec":"--time=1:00:00 --mem=100","form":{"project":"alpha"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"unresolved","whole_hold":null,"destination":"slurm","runner":"","size":null,"schedd":null,"keeps_size":"","keeps_memory":"","learned":null,"rerun_project":null,"as_real_user":false,"rejected_in":[]}',2,'alpha','cluster','--ntasks=1 --mem=100 --time=1:00:00','["project alpha, from the form"]','{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":null,"qos":null,"destination":null}',0,'','',3600,41,359997,'[]','[]','[]',1.79888993105868077275e+09,1.79888993107484269134e+09,'[]',1,0,NULL,'13','lost',0,'unknown',NULL,1.79888994718642973892e+09,NULL,NULL,3600,41,0,0,NULL,'[2]',NULL,NULL,NULL,'unresolved','',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'','',NULL,'hours','','','',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-101-1a2d6322fd8-1','00ff5d04-101-1a2d6322fd8',1,'settled','charged','main/pulsar',1.79888994303992342952e+09,'/srv/galaxy/jobs/101',0,5,101,0,'wrapped_settled','abroad','{"native_spec":"","form":{"project":"alpha"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"wrapped_settled","whole_hold":null,"destination":"abroad","runner":"pulsar","size":{"cpus":4,"nodes":1,"memory_mb":2048,"gpus":0,"seconds":3600,"is_limit_ours":true,"is_assumed":false,"sources":["4 CPUs, from bursar_cpus","2 GB of memory, from bursar_memory","a time limit of 1 hour, from bursar_time"],"problem":""},"schedd":null,"keeps_size":"","keeps_memory":"","learned":null,"rerun_project":null,"as_real_user":false,"rejected_in":[]}',2,'alpha','cluster','','["project alpha, from the form","destination abroad costs 2 times the rates","4 CPUs, from bursar_cpus","2 GB of memory, from bursar_memory","a time limit of 1 hour, from bursar_time"]','{"cpus":4,"nodes":1,"memory_mb":2048,"gpus":0,"partition":null,"qos":null,"destination":"abroad"}',0,'','',3600,80,359993,'[]','[]','[]',1.79888994312823891639e+09,1.79888994313705968854e+09,'[]',1,0,NULL,'101','completed',0,'runner','[{"resources":{"cpus":4,"nodes":1,"memory_mb":2048,"gpus":0,"partition":null,"qos":null,"destination":"abroad"},"seconds":3}]',1.79888994662333393101e+09,24,1.79888994672376561169e+09,28800,10,0,0,NULL,'[2]',NULL,NULL,NULL,'wrapped_settled','pulsar',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'','',NULL,'hours','','','',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-102-1a2d6322fd8-1','00ff5d04-102-1a2d6322fd8',1,'submitted','charged','main/pulsar',1.7988899431890368461e+09,'/srv/galaxy/jobs/102',0,4,102,0,'wrapped_finished','abroad','{"native_spec":"","form":{"project":"alpha"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"wrapped_finished","whole_hold":null,"destination":"abroad","runner":"pulsar","size":{"cpus":4,"nodes":1,"memory_mb":2048,"gpus":0,"seconds":3600,"is_limit_ours":true,"is_assumed":false,"sources":["4 CPUs, from bursar_cpus","2 GB of memory, from bursar_memory","a time limit of 1 hour, from bursar_time"],"problem":""},"schedd":null,"keeps_size":"","keeps_memory":"","learned":null,"rerun_project":null,"as_real_user":false,"rejected_in":[]}',2,'alpha','cluster','','["project alpha, from the form","destination abroad costs 2 times the rates","4 CPUs, from bursar_cpus","2 GB of memory, from bursar_memory","a time limit of 1 hour, from bursar_time"]','{"cpus":4,"nodes":1,"memory_mb":2048,"gpus":0,"partition":null,"qos":null,"destination":"abroad"}',0,'','',3600,80,359993,'[]','[]','[]',1.7988899432475969791e+09,1.798889943258979559e+09,'[]',1,0,NULL,'102',NULL,0,NULL,NULL,NULL,NULL,NULL,28800,10,0,0,NULL,'[2]',NULL,NULL,NULL,'wrapped_finished','pulsar',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'','',NULL,'hours','','','',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-103-1a2d6322fd8-1','00ff5d04-103-1a2d6322fd8',1,'submitted','charged','main/pulsar',1.79888994329477834698e+09,'/srv/galaxy/jobs/103',0,4,103,0,'wrapped_at_limit','abroad','{"native_spec":"","form":{"project":"alpha"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"wrapped_at_limit","whole_hold":null,"destination":"abroad","runner":"pulsar","size":{"cpus":4,"nodes":1,"memory_mb":2048,"gpus":0,"seconds":3600,"is_limit_ours":true,"is_assumed":false,"sources":["4 CPUs, from bursar_cpus","2 GB of memory, from bursar_memory","a time limit of 1 hour, from bursar_time"],"problem":""},"schedd":null,"keeps_size":"","keeps_memory":"","learned":null,"rerun_project":null,"as_real_user":false,"rejected_in":[]}',2,'alpha','cluster','','["project alpha, from the form","destination abroad costs 2 times the rates","4 CPUs, from bursar_cpus","2 GB of memory, from bursar_memory","a time limit of 1 hour, from bursar_time"]','{"cpus":4,"nodes":1,"memory_mb":2048,"gpus":0,"partition":null,"qos":null,"destination":"abroad"}',0,'','',3600,80,359993,'[]','[]','[]',1.79888994335910224918e+09,1.79888994336644816394e+09,'[]',1,0,NULL,'103',NULL,0,NULL,NULL,NULL,NULL,NULL,28800,10,0,0,NULL,'[2]',NULL,NULL,NULL,'wrapped_at_limit','pulsar',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'','',NULL,'hours','','','',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-104-1a2d6322fd8-1','00ff5d04-104-1a2d6322fd8',1,'submitted','charged','main/pulsar',1.79888994338888812065e+09,'/srv/galaxy/jobs/104',0,4,104,0,'wrapped_for_funds','abroad','{"native_spec":"","form":{"project":"alpha"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"wrapped_for_funds","whole_hold":null,"destination":"abroad","runner":"pulsar","size":{"cpus":4,"nodes":1,"memory_mb":2048,"gpus":0,"seconds":3600,"is_limit_ours":true,"is_assumed":false,"sources":["4 CPUs, from bursar_cpus","2 GB of memory, from bursar_memory","a time limit of 1 hour, from bursar_time"],"problem":""},"schedd":null,"keeps_size":"","keeps_memory":"","learned":null,"rerun_project":null,"as_real_user":false,"rejected_in":[]}',2,'alpha','cluster','','["project alpha, from the form","destination abroad costs 2 times the rates","4 CPUs, from bursar_cpus","2 GB of memory, from bursar_memory","a time limit of 1 hour, from bursar_time"]','{"cpus":4,"nodes":1,"memory_mb":2048,"gpus":0,"partition":null,"qos":null,"destination":"abroad"}',0,'','',3600,80,359993,'[]','[]','[]',1.79888994345675778388e+09,1.79888994347018623355e+09,'[]',1,0,NULL,'104',NULL,0,NULL,NULL,NULL,NULL,NULL,28800,10,0,0,NULL,'[2]',NULL,NULL,NULL,'wrapped_for_funds','pulsar',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'','',NULL,'hours','','','',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-105-1a2d6322fd8-1','00ff5d04-105-1a2d6322fd8',1,'submitted','charged','main/pulsar',1.79888994349669051166e+09,'/srv/galaxy/jobs/105',0,4,105,0,'wrapped_running','abroad','{"native_spec":"","form":{"project":"alpha"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"wrapped_running","whole_hold":null,"destination":"abroad","runner":"pulsar","size":{"cpus":4,"nodes":1,"memory_mb":2048,"gpus":0,"seconds":3600,"is_limit_ours":true,"is_assumed":false,"sources":["4 CPUs, from bursar_cpus","2 GB of memory, from bursar_memory","a time limit of 1 hour, from bursar_time"],"problem":""},"schedd":null,"keeps_size":"","keeps_memory":"","learned":null,"rerun_project":null,"as_real_user":false,"rejected_in":[]}',2,'alpha','cluster','','["project alpha, from the form","destination abroad costs 2 times the rates","4 CPUs, from bursar_cpus","2 GB of memory, from bursar_memory","a time limit of 1 hour, from bursar_time"]','{"cpus":4,"nodes":1,"memory_mb":2048,"gpus":0,"partition":null,"qos":null,"destination":"abroad"}',0,'','',3600,80,359993,'[]','[]','[]',1.79888994359730792042e+09,1.79888994360670971877e+09,'[]',1,0,NULL,'105',NULL,0,NULL,NULL,NULL,NULL,NULL,28800,10,0,0,NULL,'[2]',NULL,NULL,NULL,'wrapped_running','pulsar',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'','',NULL,'hours','','','',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-15-1a2d632404c-1','00ff5d04-15-1a2d632404c',1,'held','charged','main/slurm',1.7988899472123706341e+09,'/srv/galaxy/jobs/15',0,2,15,0,'held','slurm','{"native_spec":"--time=1:00:00 --mem=100","form":{"project":"poor","time":1},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"held","whole_hold":null,"destination":"slurm","runner":"","size":null,"schedd":null,"keeps_size":"","keeps_memory":"","learned":null,"rerun_project":null,"as_real_user":false,"rejected_in":[]}',2,'poor','cluster','--ntasks=1 --mem=100 --time=1:00:00','["project poor, from the form","a time limit of 1 hour, from the form"]','{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":null,"qos":null,"destination":null}',1,'','',3600,3600,4320,'[]','[]','[]',1.79888994726351404184e+09,NULL,'[]',0,0,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,3600,3600,3600,0,NULL,'[5]',NULL,NULL,NULL,'held','',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'','',NULL,'hours','','','',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-16-1a2d632408a-1','00ff5d04-16-1a2d632408a',1,'waiting','charged','main/slurm',1.79888994727458643909e+09,'/srv/galaxy/jobs/16',0,1,16,0,'waiting','slurm','{"native_spec":"--time=1:00:00 --mem=100","form":{"project":"poor","time":1},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"waiting","whole_hold":null,"destination":"slurm","runner":"","size":null,"schedd":null,"keeps_size":"","keeps_memory":"","learned":null,"rerun_project":null,"as_real_user":false,"rejected_in":[]}',2,'poor','cluster','--ntasks=1 --mem=100 --time=1:00:00','["project poor, from the form","a time limit of 1 hour, from the form"]','{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":null,"qos":null,"destination":null}',1,'','Waiting: it starts when enough other jobs have ended. This job needs 1 hour of credit, and project ''poor'' has 0.2 hours available to you while other jobs hold 1 hour.',3600,3600,NULL,'[5]','[]','[]',NULL,NULL,'[]',0,0,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,3600,3600,3600,0,NULL,'[]',NULL,NULL,NULL,'waiting','',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'','',NULL,'hours','','','',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-17-1a2d63240aa-1','00ff5d04-17-1a2d63240aa',1,'held','charged','main/slurm',1.79888994730705475801e+09,'/srv/galaxy/jobs/17',0,2,17,0,'held_under_a_cap','slurm','{"native_spec":"--time=1:00:00 --mem=100","form":{"project":"alpha","time":1},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"held_under_a_cap","whole_hold":null,"destination":"slurm","runner":"","size":null,"schedd":null,"keeps_size":"","keeps_memory":"","learned":null,"rerun_project":null,"as_real_user":false,"rejected_in":[]}',3,'alpha','cluster','--ntasks=1 --mem=100 --time=1:00:00','["project alpha, from the form","a time limit of 1 hour, from the form"]','{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":null,"qos":null,"destination":null}',1,'','',3600,3600,359969,'[]','[]','[]',1.79888994736585807799e+09,NULL,'[]',0,0,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,3600,3600,3600,0,NULL,'[2]',NULL,NULL,NULL,'held_under_a_cap','',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'','',5400,'hours','','','',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-18-1a2d63240e9-1','00ff5d04-18-1a2d63240e9',1,'waiting','charged','main/slurm',1.79888994736977052692e+09,'/srv/galaxy/jobs/18',0,1,18,0,'waiting_at_a_cap','slurm','{"native_spec":"--time=1:00:00 --mem=100","form":{"project":"alpha","time":1},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"waiting_at_a_cap","whole_hold":null,"destination":"slurm","runner":"","size":null,"schedd":null,"keeps_size":"","keeps_memory":"","learned":null,"rerun_project":null,"as_real_user":false,"rejected_in":[]}',3,'alpha','cluster','--ntasks=1 --mem=100 --time=1:00:00','["project alpha, from the form","a time limit of 1 hour, from the form"]','{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":null,"qos":null,"destination":null}',1,'','Waiting: it starts when enough of your other jobs have ended. This job needs 1 hour, and your cap of 1.5 hours in all in project ''alpha'' has 0.5 hours left while your other jobs hold 1 hour.',3600,3600,NULL,'[-217673565617820]','[]','[]',NULL,NULL,'[]',0,0,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,3600,3600,3600,1,NULL,'[]',NULL,NULL,NULL,'waiting_at_a_cap','',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'','',NULL,'hours','','','',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-19-1a2d6324114-1','00ff5d04-19-1a2d6324114',1,'holding','charged','main/slurm',1.79888994741814494133e+09,'/srv/galaxy/jobs/19',0,1,19,0,'holding','slurm','{"native_spec":"--time=1:00:00 --mem=100","form":{"project":"alpha"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"holding","whole_hold":null,"destination":"slurm","runner":"","size":null,"schedd":null,"keeps_size":"","keeps_memory":"","learned":null,"rerun_project":null,"as_real_user":false,"rejected_in":[]}',2,'alpha','cluster','--ntasks=1 --mem=100 --time=1:00:00','["project alpha, from the form"]','{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":null,"qos":null,"destination":null}',0,'','',3600,10,359969,'[]','[]','[]',NULL,NULL,'[]',0,0,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,3600,10,0,0,NULL,'[2]',NULL,NULL,NULL,'holding','',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'','',NULL,'hours','','','',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bursar_attempts" VALUES('00ff5d04-20-1a2d632413a-1','00ff5d04-20-1a2d632413a',1,'submitting','charged','main/slurm',1.79888994745126295097e+09,'/srv/galaxy/jobs/20',0,3,20,0,'submitting','slurm','{"native_spec":"--time=1:00:00 --mem=100","form":{"project":"alpha"},"invocation":{},"user_default_project":null,"anonymous":false,"resubmission":false,"resources_final":false,"invocation_bounds":{},"labels":{},"offered":null,"repeated_run":{},"history_project":null,"housekeeping":false,"free_because":"","tool":"submitting","whole_hold":null,"destination":"slurm","runner":"","size":null,"schedd":null,"keeps_size":"","keeps_memory":"","learned":null,"rerun_project":null,"as_real_user":false,"rejected_in":[]}',2,'alpha','cluster','--ntasks=1 --mem=100 --time=1:00:00','["project alpha, from the form"]','{"cpus":1,"nodes":1,"memory_mb":100,"gpus":0,"partition":null,"qos":null,"destination":null}',0,'','',3600,10,359969,'[]','[]','[]',1.79888994751005125045e+09,1.79888994751748490337e+09,'[]',1,0,1.7988900675171282292e+09,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,3600,10,0,0,NULL,'[2]',NULL,NULL,NULL,'submitting','',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'','',NULL,'hours','','','',NULL,NULL,NULL,NULL,NULL,NULL);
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
INSERT INTO "bursar_bookings" VALUES('00ff5d04-1-1a2d631e881-1','alpha',2,'cluster','charged',1798889924,NULL,1798889930,41,4,1,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{},"destinations":{"abroad":"2"}}','[{"cpus":1,"gpus":0,"memory_mb":100,"nodes":1,"partition":null,"qos":null,"seconds":10}]','[{"cpus":1,"gpus":0,"memory_mb":100,"nodes":1,"partition":"normal","qos":"normal","seconds":4}]',NULL,41,NULL);
INSERT INTO "bursar_bookings" VALUES('00ff5d04-2-1a2d631e98e-1','course',4,'cluster','charged',1798889925,NULL,1798889926,41,1,0,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{},"destinations":{"abroad":"2"}}','[{"cpus":1,"gpus":0,"memory_mb":100,"nodes":1,"partition":null,"qos":null,"seconds":10}]','[{"cpus":1,"gpus":0,"memory_mb":100,"nodes":1,"partition":"normal","qos":"normal","seconds":1}]',NULL,41,NULL);
INSERT INTO "bursar_bookings" VALUES('00ff5d04-6-1a2d631eb26-1','alpha',2,'cluster','released',1798889925,NULL,1798889927,300,0,0,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{},"destinations":{"abroad":"2"}}','[{"cpus":4,"gpus":0,"memory_mb":669,"nodes":1,"partition":null,"qos":null,"seconds":75}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('00ff5d04-6-1a2d631eb26-2','alpha',2,'cluster','charged',1798889930,NULL,1798889933,300,4,0,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{},"destinations":{"abroad":"2"}}','[{"cpus":4,"gpus":0,"memory_mb":8000,"nodes":1,"partition":null,"qos":null,"seconds":75}]','[{"cpus":4,"gpus":0,"memory_mb":8000,"nodes":1,"partition":"normal","qos":"normal","seconds":1}]',NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('00ff5d04-7-1a2d631fe49-1','alpha',2,'cluster','held',1798889930,NULL,NULL,300,0,0,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{},"destinations":{"abroad":"2"}}','[{"cpus":4,"gpus":0,"memory_mb":1379,"nodes":1,"partition":null,"qos":null,"seconds":75}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('00ff5d04-8-1a2d631feb5-1','alpha',2,'cluster','held',1798889930,NULL,NULL,41,0,0,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{},"destinations":{"abroad":"2"}}','[{"cpus":1,"gpus":0,"memory_mb":100,"nodes":1,"partition":null,"qos":null,"seconds":10}]',NULL,NULL,41,NULL);
INSERT INTO "bursar_bookings" VALUES('00ff5d04-9-1a2d631ff23-1','dry',2,'cluster','charged',1798889930,NULL,1798889942,12,11,0,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{},"destinations":{"abroad":"2"}}','[{"cpus":1,"gpus":0,"memory_mb":100,"nodes":1,"partition":null,"qos":null,"seconds":10}]','[{"cpus":1,"gpus":0,"memory_mb":100,"nodes":1,"partition":"normal","qos":"normal","seconds":11}]',NULL,12,NULL);
INSERT INTO "bursar_bookings" VALUES('00ff5d04-10-1a2d631ff87-1','alpha',2,'cluster','held',1798889930,NULL,NULL,41,0,0,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{},"destinations":{"abroad":"2"}}','[{"cpus":1,"gpus":0,"memory_mb":100,"nodes":1,"partition":null,"qos":null,"seconds":10}]',NULL,NULL,41,NULL);
INSERT INTO "bursar_bookings" VALUES('00ff5d04-11-1a2d631ffd7-1','alpha',2,'cluster','held',1798889930,NULL,NULL,41,0,0,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{},"destinations":{"abroad":"2"}}','[{"cpus":1,"gpus":0,"memory_mb":100,"nodes":1,"partition":null,"qos":null,"seconds":10}]',NULL,NULL,41,NULL);
INSERT INTO "bursar_bookings" VALUES('00ff5d04-12-1a2d632003b-1','alpha',2,'cluster','held',1798889930,NULL,NULL,41,0,0,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{},"destinations":{"abroad":"2"}}','[{"cpus":1,"gpus":0,"memory_mb":100,"nodes":1,"partition":null,"qos":null,"seconds":10}]',NULL,NULL,41,NULL);
INSERT INTO "bursar_bookings" VALUES('00ff5d04-13-1a2d63200ab-1','alpha',2,'cluster','held',1798889930,NULL,NULL,41,0,0,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{},"destinations":{"abroad":"2"}}','[{"cpus":1,"gpus":0,"memory_mb":100,"nodes":1,"partition":null,"qos":null,"seconds":10}]',NULL,NULL,41,NULL);
INSERT INTO "bursar_bookings" VALUES('00ff5d04-14-1a2d6320100-1','alpha',2,'cluster','held',1798889931,NULL,NULL,41,0,0,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{},"destinations":{"abroad":"2"}}','[{"cpus":1,"gpus":0,"memory_mb":100,"nodes":1,"partition":null,"qos":null,"seconds":10}]',NULL,NULL,41,NULL);
INSERT INTO "bursar_bookings" VALUES('00ff5d04-101-1a2d6322fd8-1','alpha',2,'cluster','charged',1798889943,NULL,1798889946,80,24,0,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{},"destinations":{"abroad":"2"}}','[{"cpus":4,"destination":"abroad","gpus":0,"memory_mb":2048,"nodes":1,"partition":null,"qos":null,"seconds":10}]','[{"cpus":4,"destination":"abroad","gpus":0,"memory_mb":2048,"nodes":1,"partition":null,"qos":null,"seconds":3}]',NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('00ff5d04-102-1a2d6322fd8-1','alpha',2,'cluster','held',1798889943,NULL,NULL,80,0,0,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{},"destinations":{"abroad":"2"}}','[{"cpus":4,"destination":"abroad","gpus":0,"memory_mb":2048,"nodes":1,"partition":null,"qos":null,"seconds":10}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('00ff5d04-103-1a2d6322fd8-1','alpha',2,'cluster','held',1798889943,NULL,NULL,80,0,0,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{},"destinations":{"abroad":"2"}}','[{"cpus":4,"destination":"abroad","gpus":0,"memory_mb":2048,"nodes":1,"partition":null,"qos":null,"seconds":10}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('00ff5d04-104-1a2d6322fd8-1','alpha',2,'cluster','held',1798889943,NULL,NULL,80,0,0,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{},"destinations":{"abroad":"2"}}','[{"cpus":4,"destination":"abroad","gpus":0,"memory_mb":2048,"nodes":1,"partition":null,"qos":null,"seconds":10}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('00ff5d04-105-1a2d6322fd8-1','alpha',2,'cluster','held',1798889943,NULL,NULL,80,0,0,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{},"destinations":{"abroad":"2"}}','[{"cpus":4,"destination":"abroad","gpus":0,"memory_mb":2048,"nodes":1,"partition":null,"qos":null,"seconds":10}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('00ff5d04-15-1a2d632404c-1','poor',2,'cluster','held',1798889947,NULL,NULL,3600,0,0,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{},"destinations":{"abroad":"2"}}','[{"cpus":1,"gpus":0,"memory_mb":100,"nodes":1,"partition":null,"qos":null,"seconds":3600}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('00ff5d04-17-1a2d63240aa-1','alpha',3,'cluster','held',1798889947,NULL,NULL,3600,0,0,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{},"destinations":{"abroad":"2"}}','[{"cpus":1,"gpus":0,"memory_mb":100,"nodes":1,"partition":null,"qos":null,"seconds":3600}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('00ff5d04-20-1a2d632413a-1','alpha',2,'cluster','held',1798889947,NULL,NULL,10,0,0,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{},"destinations":{"abroad":"2"}}','[{"cpus":1,"gpus":0,"memory_mb":100,"nodes":1,"partition":null,"qos":null,"seconds":10}]',NULL,NULL,NULL,NULL);
INSERT INTO "bursar_bookings" VALUES('by-hand','alpha',2,'cluster','held',1798889947,NULL,NULL,600,0,0,'{"cpu":"1","memory_gb":"0","gpu":"0","node":"0","partitions":{},"qos":{},"destinations":{"abroad":"2"}}','[{"cpus":1,"gpus":0,"memory_mb":0,"nodes":1,"partition":null,"qos":null,"seconds":600}]',NULL,NULL,NULL,NULL);
CREATE TABLE bursar_caps (
	project TEXT NOT NULL, 
	user_id INTEGER NOT NULL, 
	credits BIGINT NOT NULL, 
	every TEXT, 
	fixed BOOLEAN NOT NULL, 
	PRIMARY KEY (project, user_id), 
	FOREIGN KEY(project) REFERENCES bursar_projects (name)
);
INSERT INTO "bursar_caps" VALUES('alpha',3,5400,NULL,1);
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
INSERT INTO "bursar_changes" VALUES(1,1798889922,'project added, open to all','gx_default',NULL,NULL,'operator','bursar init',NULL,'{"active": true, "open": true}');
INSERT INTO "bursar_changes" VALUES(2,1798889922,'project added','alpha',NULL,NULL,'operator','',NULL,'{"active": true, "open": false}');
INSERT INTO "bursar_changes" VALUES(3,1798889922,'manager added','alpha',2,NULL,'operator','','{"role": null}','{"role": "manager"}');
INSERT INTO "bursar_changes" VALUES(4,1798889922,'member added','alpha',3,NULL,'operator','','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(5,1798889922,'deposit',NULL,NULL,2,'operator','','{"amount": 0, "credit_limit": 0}','{"amount": 360000, "credit_limit": 0}');
INSERT INTO "bursar_changes" VALUES(6,1798889922,'cap set','alpha',3,NULL,'operator','',NULL,'{"credits": 5400, "every": null, "fixed": true}');
INSERT INTO "bursar_changes" VALUES(7,1798889922,'project added','course',NULL,NULL,'operator','',NULL,'{"active": true, "open": false}');
INSERT INTO "bursar_changes" VALUES(8,1798889922,'takes members from group training-*','course',NULL,NULL,'operator','','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(9,1798889922,'allowance 1 added: 5.00 hours for each member','course',NULL,NULL,'operator','',NULL,'{"allowance": 1, "credits": 18000, "end": null}');
INSERT INTO "bursar_changes" VALUES(10,1798889922,'project added','lab',NULL,NULL,'operator','',NULL,'{"active": true, "open": false}');
INSERT INTO "bursar_changes" VALUES(11,1798889922,'member added','lab',2,NULL,'operator','','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(12,1798889923,'allowance 2 added: 20.00 hours every month','lab',NULL,4,'operator','',NULL,'{"allowance": 2, "credits": 72000, "end": null}');
INSERT INTO "bursar_changes" VALUES(13,1798889923,'project added','poor',NULL,NULL,'operator','',NULL,'{"active": true, "open": false}');
INSERT INTO "bursar_changes" VALUES(14,1798889923,'member added','poor',2,NULL,'operator','','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(15,1798889923,'deposit',NULL,NULL,5,'operator','','{"amount": 0, "credit_limit": 0}','{"amount": 4320, "credit_limit": 0}');
INSERT INTO "bursar_changes" VALUES(16,1798889923,'project added','dry',NULL,NULL,'operator','',NULL,'{"active": true, "open": false}');
INSERT INTO "bursar_changes" VALUES(17,1798889923,'member added','dry',2,NULL,'operator','','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(18,1798889923,'deposit',NULL,NULL,6,'operator','','{"amount": 0, "credit_limit": 0}','{"amount": 12, "credit_limit": 0}');
INSERT INTO "bursar_changes" VALUES(19,1798889923,'account added',NULL,NULL,7,'operator','',NULL,'{"name": "faculty"}');
INSERT INTO "bursar_changes" VALUES(20,1798889923,'allowed machine cluster',NULL,NULL,7,'operator','','{"allowed": null}','{"allowed": true}');
INSERT INTO "bursar_changes" VALUES(21,1798889924,'bound',NULL,2,NULL,'galaxy','','{"galaxy_user_id": null}','{"galaxy_user_id": 1}');
INSERT INTO "bursar_changes" VALUES(22,1798889925,'member added by group','course',4,NULL,'galaxy','in group training-1','{"role": null}','{"role": "member"}');
INSERT INTO "bursar_changes" VALUES(23,1798889925,'bound',NULL,3,NULL,'galaxy','','{"galaxy_user_id": null}','{"galaxy_user_id": 2}');
INSERT INTO "bursar_changes" VALUES(24,1798889930,'refund 00ff5d04-1-1a2d631e881-1','alpha',2,NULL,'operator','Noisy','{"state": "charged", "held": 41, "charged": 4, "refunded": 0}','{"state": "charged", "held": 41, "charged": 4, "refunded": 1}');
INSERT INTO "bursar_changes" VALUES(25,1798889947,'request 1 made','alpha',2,NULL,'user 2','','{"state": null}','{"state": "open"}');
INSERT INTO "bursar_changes" VALUES(26,1798889947,'request 2 made','lab',3,NULL,'user 3','','{"state": null}','{"state": "open"}');
INSERT INTO "bursar_changes" VALUES(27,1798889947,'deposit',NULL,NULL,2,'operator','request 1','{"amount": 359969, "credit_limit": 0}','{"amount": 363569, "credit_limit": 0}');
INSERT INTO "bursar_changes" VALUES(28,1798889947,'request 1 approved','alpha',2,NULL,'operator','','{"state": "open"}','{"state": "approved"}');
INSERT INTO "bursar_changes" VALUES(29,1798889947,'hold by-hand','alpha',2,NULL,'operator','',NULL,'{"state": "held", "held": 600, "charged": 0, "refunded": 0}');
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
INSERT INTO "bursar_daily_use" VALUES('course',-1,20820,1);
INSERT INTO "bursar_daily_use" VALUES('course',4,20820,1);
INSERT INTO "bursar_daily_use" VALUES('alpha',-1,20820,31);
INSERT INTO "bursar_daily_use" VALUES('alpha',2,20820,31);
INSERT INTO "bursar_daily_use" VALUES('dry',-1,20820,11);
INSERT INTO "bursar_daily_use" VALUES('dry',2,20820,11);
CREATE TABLE bursar_draws (
	allowance_id INTEGER NOT NULL, 
	user_id INTEGER NOT NULL, 
	starts_at BIGINT NOT NULL, 
	credits BIGINT NOT NULL, 
	forfeited_credits BIGINT NOT NULL, 
	PRIMARY KEY (allowance_id, user_id, starts_at), 
	FOREIGN KEY(allowance_id) REFERENCES bursar_allowances (id)
);
INSERT INTO "bursar_draws" VALUES(2,-1,1798761600,72000,0);
INSERT INTO "bursar_draws" VALUES(1,4,0,18000,0);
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
CREATE TABLE bursar_gold_namespace (
	prefix TEXT NOT NULL, 
	PRIMARY KEY (prefix)
);
INSERT INTO "bursar_gold_namespace" VALUES('bursar.7dab4b01.');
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
INSERT INTO "bursar_grants" VALUES('gx_default',-2,1,1);
INSERT INTO "bursar_grants" VALUES('gx_default',-1,1,1);
INSERT INTO "bursar_grants" VALUES('alpha',-2,2,1);
INSERT INTO "bursar_grants" VALUES('course',-2,3,1);
INSERT INTO "bursar_grants" VALUES('lab',-2,4,1);
INSERT INTO "bursar_grants" VALUES('poor',-2,5,1);
INSERT INTO "bursar_grants" VALUES('dry',-2,6,1);
INSERT INTO "bursar_grants" VALUES('course',4,8,1);
CREATE TABLE bursar_group_rules (
	project TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	pattern TEXT NOT NULL, 
	manager BOOLEAN NOT NULL, 
	PRIMARY KEY (project, kind, pattern), 
	FOREIGN KEY(project) REFERENCES bursar_projects (name)
);
INSERT INTO "bursar_group_rules" VALUES('course','group','training-*',0);
CREATE TABLE bursar_handlers (
	name TEXT NOT NULL, 
	alive_until DOUBLE NOT NULL, polled_at DOUBLE, watched_until DOUBLE, 
	PRIMARY KEY (name)
);
INSERT INTO "bursar_handlers" VALUES('main/slurm',1.79888999057421135902e+09,1.79888994139684581761e+09,NULL);
INSERT INTO "bursar_handlers" VALUES('main/pulsar',1.79889001163928055767e+09,NULL,NULL);
CREATE TABLE bursar_imported_accounts (
	id INTEGER NOT NULL, 
	galaxy_user_id BIGINT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	address TEXT, 
	galaxy_groups TEXT NOT NULL, 
	is_erased BOOLEAN NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "bursar_imported_accounts" VALUES(1,9,1740787200.0,'former@example.org','[["group","training-1"]]',0);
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
INSERT INTO "bursar_imported_jobs" VALUES(1000,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,600,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1001,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,601,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1002,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,602,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1003,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,603,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1004,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,604,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1005,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,605,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1006,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,606,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1007,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,607,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1008,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,608,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1009,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,609,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1010,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,610,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1011,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,611,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1012,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,612,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1013,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,613,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1014,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,614,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1015,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,615,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1016,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,616,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1017,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,617,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1018,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,618,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1019,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,619,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1020,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,620,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1021,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,621,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1022,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,622,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1023,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,623,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1024,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,624,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1025,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,625,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1026,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,626,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1027,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,627,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1028,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,628,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1029,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,629,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1030,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,630,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1031,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,631,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1032,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,632,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1033,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,633,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1034,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,634,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1035,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,635,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1036,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,636,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1037,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,637,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1038,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,638,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1039,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,639,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1040,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,640,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1041,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,641,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1042,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,642,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1043,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,643,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1044,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,644,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1045,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,645,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1046,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,646,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1047,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,647,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1048,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,648,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
INSERT INTO "bursar_imported_jobs" VALUES(1049,1740787200.0,1740787280.0,1,'bwa','bwa','1.0','cluster','cgroup',1048576,4,8000,36000,649,60,NULL,1,'--ntasks=4 --mem=8000 --time=10:00:00','','metrics',1,0,1.79888992462558650973e+09);
CREATE TABLE bursar_installation (
	name TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "bursar_installation" VALUES('00ff5d04',1.79888992180009770396e+09);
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
INSERT INTO "bursar_journal" VALUES(1,1798889922,'deposit',1,NULL,360000,0,0,NULL,'alpha',NULL,'operator','',NULL);
INSERT INTO "bursar_journal" VALUES(2,1798889923,'renewal',2,NULL,72000,0,0,NULL,'lab',NULL,'operator','',2);
INSERT INTO "bursar_journal" VALUES(3,1798889923,'deposit',3,NULL,4320,0,0,NULL,'poor',NULL,'operator','',NULL);
INSERT INTO "bursar_journal" VALUES(4,1798889923,'deposit',4,NULL,12,0,0,NULL,'dry',NULL,'operator','',NULL);
INSERT INTO "bursar_journal" VALUES(5,1798889924,'hold',1,NULL,0,10,0,'00ff5d04-1-1a2d631e881-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(6,1798889925,'deposit',5,NULL,18000,0,0,NULL,'course',4,'operator','',1);
INSERT INTO "bursar_journal" VALUES(7,1798889925,'hold',5,NULL,0,10,0,'00ff5d04-2-1a2d631e98e-1','course',4,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(8,1798889925,'hold',1,NULL,0,300,0,'00ff5d04-6-1a2d631eb26-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(9,1798889926,'growth',1,NULL,0,31,0,'00ff5d04-1-1a2d631e881-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(10,1798889926,'growth',5,NULL,0,31,0,'00ff5d04-2-1a2d631e98e-1','course',4,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(11,1798889926,'charge',5,NULL,-1,-41,0,'00ff5d04-2-1a2d631e98e-1','course',4,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(12,1798889927,'release',1,NULL,0,-300,0,'00ff5d04-6-1a2d631eb26-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(13,1798889930,'charge',1,NULL,-4,-41,0,'00ff5d04-1-1a2d631e881-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(14,1798889930,'hold',1,NULL,0,300,0,'00ff5d04-6-1a2d631eb26-2','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(15,1798889930,'refund',1,NULL,1,0,0,'00ff5d04-1-1a2d631e881-1','alpha',2,'operator','Noisy',NULL);
INSERT INTO "bursar_journal" VALUES(16,1798889930,'hold',1,NULL,0,300,0,'00ff5d04-7-1a2d631fe49-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(17,1798889930,'hold',1,NULL,0,10,0,'00ff5d04-8-1a2d631feb5-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(18,1798889930,'hold',4,NULL,0,10,0,'00ff5d04-9-1a2d631ff23-1','dry',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(19,1798889930,'hold',1,NULL,0,10,0,'00ff5d04-10-1a2d631ff87-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(20,1798889930,'hold',1,NULL,0,10,0,'00ff5d04-11-1a2d631ffd7-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(21,1798889930,'hold',1,NULL,0,10,0,'00ff5d04-12-1a2d632003b-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(22,1798889930,'hold',1,NULL,0,10,0,'00ff5d04-13-1a2d63200ab-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(23,1798889931,'hold',1,NULL,0,10,0,'00ff5d04-14-1a2d6320100-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(24,1798889931,'growth',1,NULL,0,31,0,'00ff5d04-8-1a2d631feb5-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(25,1798889931,'growth',4,NULL,0,2,0,'00ff5d04-9-1a2d631ff23-1','dry',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(26,1798889931,'growth',1,NULL,0,31,0,'00ff5d04-10-1a2d631ff87-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(27,1798889932,'growth',1,NULL,0,31,0,'00ff5d04-11-1a2d631ffd7-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(28,1798889932,'growth',1,NULL,0,31,0,'00ff5d04-12-1a2d632003b-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(29,1798889932,'growth',1,NULL,0,31,0,'00ff5d04-13-1a2d63200ab-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(30,1798889932,'growth',1,NULL,0,31,0,'00ff5d04-14-1a2d6320100-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(31,1798889933,'charge',1,NULL,-4,-300,0,'00ff5d04-6-1a2d631eb26-2','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(32,1798889942,'charge',4,NULL,-11,-12,0,'00ff5d04-9-1a2d631ff23-1','dry',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(33,1798889943,'hold',1,NULL,0,80,0,'00ff5d04-101-1a2d6322fd8-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(34,1798889943,'hold',1,NULL,0,80,0,'00ff5d04-102-1a2d6322fd8-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(35,1798889943,'hold',1,NULL,0,80,0,'00ff5d04-103-1a2d6322fd8-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(36,1798889943,'hold',1,NULL,0,80,0,'00ff5d04-104-1a2d6322fd8-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(37,1798889943,'hold',1,NULL,0,80,0,'00ff5d04-105-1a2d6322fd8-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(38,1798889946,'charge',1,NULL,-24,-80,0,'00ff5d04-101-1a2d6322fd8-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(39,1798889947,'hold',3,NULL,0,3600,0,'00ff5d04-15-1a2d632404c-1','poor',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(40,1798889947,'hold',1,NULL,0,3600,0,'00ff5d04-17-1a2d63240aa-1','alpha',3,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(41,1798889947,'hold',1,NULL,0,10,0,'00ff5d04-20-1a2d632413a-1','alpha',2,NULL,NULL,NULL);
INSERT INTO "bursar_journal" VALUES(42,1798889947,'deposit',1,NULL,3600,0,0,NULL,'alpha',NULL,'operator','request 1',NULL);
INSERT INTO "bursar_journal" VALUES(43,1798889947,'hold',1,NULL,0,600,0,'by-hand','alpha',2,'operator','',NULL);
CREATE TABLE bursar_machines (
	account_id INTEGER NOT NULL, 
	machine TEXT NOT NULL, 
	allowed BOOLEAN NOT NULL, 
	PRIMARY KEY (account_id, machine), 
	FOREIGN KEY(account_id) REFERENCES bursar_accounts (id)
);
INSERT INTO "bursar_machines" VALUES(7,'cluster',1);
CREATE TABLE bursar_members (
	project TEXT NOT NULL, 
	user_id INTEGER NOT NULL, 
	manager BOOLEAN NOT NULL, galaxy_groups TEXT, role_by_groups TEXT, role_by_hand TEXT, 
	PRIMARY KEY (project, user_id), 
	FOREIGN KEY(project) REFERENCES bursar_projects (name)
);
INSERT INTO "bursar_members" VALUES('alpha',2,1,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('alpha',3,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('lab',2,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('poor',2,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('dry',2,0,NULL,NULL,NULL);
INSERT INTO "bursar_members" VALUES('course',4,0,'[["group", "training-1"]]','member',NULL);
CREATE TABLE bursar_operations (
	"key" TEXT NOT NULL, 
	request TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "bursar_operations" VALUES('grant','["deposit", "alpha", 360000, [0, 253402300800], null]');
INSERT INTO "bursar_operations" VALUES('manual:80c6102bc8023c65','["allowance", "course", 18000, [0, 253402300800], null, true]');
INSERT INTO "bursar_operations" VALUES('allowance manual:80c6102bc8023c65','1');
INSERT INTO "bursar_operations" VALUES('manual:9b3d56b3036b4e06','["deposit", "poor", 4320, [0, 253402300800], null]');
INSERT INTO "bursar_operations" VALUES('manual:b4565631648f3e18','["deposit", "dry", 12, [0, 253402300800], null]');
INSERT INTO "bursar_operations" VALUES('manual:5266146052f200ec','["refund", "00ff5d04-1-1a2d631e881-1", 1]');
CREATE TABLE bursar_projects (
	name TEXT NOT NULL, 
	description TEXT NOT NULL, 
	active BOOLEAN NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "bursar_projects" VALUES('gx_default','',1);
INSERT INTO "bursar_projects" VALUES('alpha','',1);
INSERT INTO "bursar_projects" VALUES('course','',1);
INSERT INTO "bursar_projects" VALUES('lab','',1);
INSERT INTO "bursar_projects" VALUES('poor','',1);
INSERT INTO "bursar_projects" VALUES('dry','',1);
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
INSERT INTO "bursar_requests" VALUES(1,'hours',2,'alpha',3600,253402300800,'More samples',1798889947,'approved',1798889947,'operator','','alpha',3600,253402300800,1,0);
INSERT INTO "bursar_requests" VALUES(2,'join',3,'lab',NULL,NULL,'New in the lab',1798889947,'open',NULL,NULL,'',NULL,NULL,NULL,1,0);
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
INSERT INTO "bursar_tickets" VALUES('a1b2c3',1798889947,0);
CREATE TABLE bursar_turns (
	task TEXT NOT NULL, 
	taken_at DOUBLE NOT NULL, 
	PRIMARY KEY (task)
);
INSERT INTO "bursar_turns" VALUES('warnings',1.79888994775401520726e+09);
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
INSERT INTO "bursar_users" VALUES(2,'user1@example.org',NULL,1,NULL,1,NULL,0.0,0.0,0,NULL,NULL,0);
INSERT INTO "bursar_users" VALUES(3,'user2@example.org',NULL,2,NULL,1,NULL,0.0,0.0,0,NULL,NULL,0);
INSERT INTO "bursar_users" VALUES(4,'user3@example.org',NULL,3,NULL,1,NULL,0.0,0.0,0,NULL,NULL,0);
CREATE TABLE bursar_vouching (
	by_activation BOOLEAN NOT NULL, 
	by_provider BOOLEAN NOT NULL
);
INSERT INTO "bursar_vouching" VALUES(1,0);
CREATE TABLE bursar_waits (
	"key" TEXT NOT NULL, 
	awaited TEXT NOT NULL, 
	handler TEXT NOT NULL, 
	user_id BIGINT, 
	price BIGINT NOT NULL, 
	claimed_at DOUBLE, 
	PRIMARY KEY ("key", awaited)
);
INSERT INTO "bursar_waits" VALUES('00ff5d04-16-1a2d632408a-1','account 5','main/slurm',2,3600,NULL);
INSERT INTO "bursar_waits" VALUES('00ff5d04-18-1a2d63240e9-1','account -217673565617820 of user 3','main/slurm',3,3600,NULL);
CREATE TABLE bursar_warnings (
	user_id INTEGER NOT NULL, 
	project TEXT NOT NULL, 
	state TEXT NOT NULL, 
	PRIMARY KEY (user_id, project)
);
INSERT INTO "bursar_warnings" VALUES(2,'alpha','{"full":363600,"left":363569,"percent":null,"days_by_end":[],"left_at":1798889947,"renews_at":null,"cap":null}');
INSERT INTO "bursar_warnings" VALUES(2,'dry','{"full":12,"left":1,"percent":20,"days_by_end":[],"left_at":1798889947,"renews_at":null,"cap":null}');
INSERT INTO "bursar_warnings" VALUES(2,'lab','{"full":72000,"left":72000,"percent":null,"days_by_end":[],"left_at":1798889947,"renews_at":1801440000,"cap":null}');
INSERT INTO "bursar_warnings" VALUES(2,'poor','{"full":4320,"left":4320,"percent":null,"days_by_end":[],"left_at":1798889947,"renews_at":null,"cap":null}');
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
CREATE INDEX bursar_attempts_by_creation ON bursar_attempts (created_at);
CREATE INDEX bursar_attempts_by_state ON bursar_attempts (state, handler);
CREATE INDEX bursar_attempts_by_user ON bursar_attempts (user_id, created_at);
CREATE INDEX bursar_attempts_by_turn ON bursar_attempts (user_id, project, admitted_at);
CREATE UNIQUE INDEX bursar_attempts_by_job ON bursar_attempts (job_key, number);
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
